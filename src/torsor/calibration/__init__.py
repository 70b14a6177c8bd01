"""Converts the scores of any ranker to probabilities."""
