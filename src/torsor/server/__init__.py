"""The HTTP API and the Explorer. Every module except `limits` and `access` needs the `serve` extra."""
