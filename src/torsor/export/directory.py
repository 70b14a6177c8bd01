"""An export directory, whose manifest records the only files that a later export may replace or delete."""

import json
import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from torsor.errors import OutputError
from torsor.io.atomic import (
    STAGING_PREFIX,
    create_staging_directory,
    publish_file,
    translate_write_errors,
    validate_not_input,
    write_file_atomically,
)

MANIFEST_NAME = "export.json"
RELATION_FILES = "relations.npz", "relations.tsv"
VECTOR_FILES = {
    "parquet": ("vectors.parquet",),
    "numpy": ("vectors.npy", "vectors.tsv"),
    "word2vec": ("vectors.txt", "vectors.tsv"),
}
INDEX_FILES = "keys.npy", "keys.tsv", "queries.npy", "queries.tsv"

_ALL_FILES = {*RELATION_FILES, *INDEX_FILES}.union(*VECTOR_FILES.values())


def write_export(
    directory: Path,
    file_names: Collection[str],
    write_files: Callable[[Path], dict[str, Any]],
    *,
    overwrite: bool,
    inputs: Iterable[Path],
) -> dict[str, Any]:
    """Write an export, replace the previous one, and return the manifest.

    Args:
        directory: The destination. It is unchanged until every file is complete.
        file_names: The files that `write_files` creates.
        write_files: Writes them into the given staging directory, and returns the manifest's other entries.
        overwrite: Whether `directory` may be non-empty.
        inputs: Files that must not be replaced or deleted.

    Raises:
        OutputError: The directory is not empty, a file that no export wrote has one of the names, or a write fails.
    """
    with translate_write_errors(directory):
        previous_names = _validate_directory(directory, file_names, overwrite, inputs)
        with create_staging_directory(directory) as staging:
            manifest = write_files(staging) | {"files": sorted(file_names)}
            # After a crash during the renames, this manifest marks the export incomplete and allows a retry.
            _write_manifest(directory, {"incomplete": True, "files": sorted({*previous_names, *file_names})})
            for name in previous_names.difference(file_names):
                (directory / name).unlink(missing_ok=True)
            for name in file_names:
                publish_file(staging / name, directory / name)
            _write_manifest(directory, manifest)
    return manifest


def _validate_directory(
    directory: Path, file_names: Collection[str], overwrite: bool, inputs: Iterable[Path]
) -> set[str]:
    """Return the names of the previous export's files."""
    if not directory.exists():
        return set()
    if not overwrite and any(not path.name.startswith(STAGING_PREFIX) for path in directory.iterdir()):
        raise OutputError(f"{directory} is not empty. Choose another directory, or use --overwrite (overwrite=True).")
    previous_names = _read_file_names(directory / MANIFEST_NAME)
    replaceable = {*previous_names, MANIFEST_NAME} if previous_names else set()
    paths = [directory / name for name in sorted({*file_names, *previous_names, MANIFEST_NAME})]
    validate_not_input(paths, inputs)
    conflicts = [
        str(path) for path in paths if path.is_dir() or (os.path.lexists(path) and path.name not in replaceable)
    ]
    if conflicts:
        raise OutputError(
            f"The export would replace {', '.join(conflicts)}, which no previous export wrote. "
            "Move those files, or choose another directory."
        )
    return previous_names


def _read_file_names(manifest_path: Path) -> set[str]:
    """Return the files that a manifest lists, or none if it is missing or was not written by an export."""
    try:
        names = set(json.loads(manifest_path.read_bytes())["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return set()
    return names if names <= _ALL_FILES else set()


def _write_manifest(directory: Path, manifest: dict[str, Any]) -> None:
    with write_file_atomically(directory / MANIFEST_NAME) as staged:
        staged.write_text(json.dumps(manifest, indent=2))
