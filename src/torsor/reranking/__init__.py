"""The second stage: candidate generation, features, and the networks that reorder the candidates."""
