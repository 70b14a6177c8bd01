"""Hypercomplex algebras and the Poincaré ball, as pure functions."""
