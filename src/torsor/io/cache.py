"""The per-user cache directory."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return `$TORSOR_CACHE` if it is set, and otherwise the platform's per-user cache directory. It may not exist."""
    return Path(os.environ.get("TORSOR_CACHE") or platformdirs.user_cache_dir("torsor")).expanduser()
