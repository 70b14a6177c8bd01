"""Atomic writes, archives and downloads."""
