"""A trained embedding and its geometry."""
