"""The syntax that names a custom scorer."""

import re


def is_import_path(text: str) -> bool:
    """Return whether `text` has the form package.module:Class."""
    return re.fullmatch(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*", text) is not None
