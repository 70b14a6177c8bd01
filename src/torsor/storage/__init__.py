"""Model directories: content-addressed files, the manifest that lists them, and the codec of each format."""
