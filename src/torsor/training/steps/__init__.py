"""Implementations of the `TrainingStep` protocol."""
