"""Device selection, JAX configuration, multi-process runs and the sharding of the entity table."""
