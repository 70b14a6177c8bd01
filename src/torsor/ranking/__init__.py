"""The `Ranker` protocol and the tiled kernels that score every candidate."""
