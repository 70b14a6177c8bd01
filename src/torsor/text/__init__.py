"""Representations of entities that come from outside the triples: their text, and vectors from other models."""
