"""Predictions, scores, explanations and nearest neighbours, by label."""
