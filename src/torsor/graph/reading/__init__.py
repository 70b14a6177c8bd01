"""Conversion of a file or an in-memory object to tables of labelled triples and entities."""
