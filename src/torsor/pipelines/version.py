"""The package's version, which the build reads and each model records."""

__version__ = "0.2.2"
