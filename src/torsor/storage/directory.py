"""A directory of content-addressed files whose manifest is replaced atomically.

A data file is named by its digest and never modified, so a reader sees either the old model or the new one, wherever a
writer stops. A file is deleted only if a valid manifest listed it or `PENDING_DIRECTORY` has an entry for it. The
entry is created before the file, so that the next writer can clean up after one that was killed.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from torsor.errors import ModelFormatError, OutputError
from torsor.io.atomic import create_staging_directory, flush_directory, publish_file, translate_write_errors

FORMAT_VERSION = 2
MANIFEST_NAME = "model.json"
PENDING_DIRECTORY = ".torsor-pending"
DIGEST_LENGTH = 16

_LOCK_NAME = ".lock"
_DATA_FILE_NAME = re.compile(r"[a-z]+(-\d+)?-(?P<digest>[0-9a-f]{16})\.(safetensors|parquet)")


def _compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]


def _compute_checksum(document: Mapping[str, Any]) -> str:
    content = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class ModelDirectory:
    """Reads and writes the files of one model or checkpoint. Methods that write raise `OutputError` on failure."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest_path = self.path / MANIFEST_NAME
        self._pending_path = self.path / PENDING_DIRECTORY

    @property
    def has_model(self) -> bool:
        return self.manifest_path.exists()

    @property
    def checkpoint(self) -> "ModelDirectory":
        return ModelDirectory(self.path / "checkpoint")

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory, verify that it is writable, and exclude other writers for the block.

        Uncommitted files are deleted on entry and on exit. A directory that this call created is deleted if empty.
        """
        lock = filelock.FileLock(self.path / _LOCK_NAME, blocking=False)
        is_new = not self.path.exists()
        with translate_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise OutputError(f"Another run is writing to {self.path}; choose another directory.") from None
        try:
            self._delete_leftover_files()  # those of a killed writer may be what fills the disk
            with self._stage_file(lambda path: path.write_text("{}")):
                pass
            yield
        finally:
            self._delete_leftover_files()
            lock.release()
            if is_new and all(path.name == _LOCK_NAME for path in self.path.iterdir()):
                shutil.rmtree(self.path, ignore_errors=True)

    def _delete_leftover_files(self) -> None:
        with contextlib.suppress(OSError):
            self.delete_uncommitted_files()
            self.checkpoint.delete_uncommitted_files()
            self.checkpoint.path.rmdir()

    @contextlib.contextmanager
    def _stage_file(self, write: Callable[[Path], object]) -> Iterator[Path]:
        with translate_write_errors(self.path), create_staging_directory(self._pending_path) as staging_directory:
            staged = staging_directory / "staged"
            staged.touch()
            default_mode = staged.stat().st_mode
            write(staged)
            staged.chmod(default_mode)  # safetensors creates files that only their owner can read
            yield staged

    def _mark_pending(self, names: Iterable[str]) -> None:
        self._pending_path.mkdir(parents=True, exist_ok=True)
        for name in names:
            (self._pending_path / name).touch()

    def add_file(self, stem: str, suffix: str, write: Callable[[Path], object]) -> str:
        """Call `write` with a path, and return the file's final name. It is kept only if a manifest lists it."""
        with self._stage_file(write) as staged:
            name = f"{stem}-{_compute_file_digest(staged)}{suffix}"
            self._mark_pending([name])
            publish_file(staged, self.path / name)
        return name

    def write_document(self, name: str, document: Mapping[str, Any]) -> None:
        """Atomically replace the JSON file `name` with `document`, the format version and a checksum."""
        document = json.loads(json.dumps({"format": FORMAT_VERSION, **document}))
        text = json.dumps(document | {"checksum": _compute_checksum(document)}, indent=1)
        with self._stage_file(lambda path: path.write_text(text, "utf-8")) as staged:
            publish_file(staged, self.path / name)

    def commit(self, document: Mapping[str, Any]) -> None:
        """Replace the manifest with `document`, and delete the data files that it does not list."""
        with translate_write_errors(self.path):
            self._mark_pending(self.list_committed_files())
            # After a power loss, the manifest on disk must list only files that are also on disk.
            flush_directory(self.path)
            self.write_document(MANIFEST_NAME, document)
            flush_directory(self.path)
            self.delete_uncommitted_files()

    def list_committed_files(self) -> set[str]:
        """Return the names of the manifest's data files; none if the manifest is absent or invalid."""
        try:
            files = self.read_document()["files"]
            return {name for names in files.values() for name in names if _DATA_FILE_NAME.fullmatch(name)}
        except (ModelFormatError, KeyError, TypeError, AttributeError):
            return set()

    def delete_files(self, names: Iterable[str]) -> None:
        """Delete the files `names`, which `add_file` wrote, except those that the manifest lists."""
        for name in set(names) - self.list_committed_files():
            (self.path / name).unlink(missing_ok=True)

    def delete_uncommitted_files(self) -> None:
        """Delete every pending file that the manifest does not list, and every partly written file."""
        if self._pending_path.is_dir():
            self.delete_files(filter(_DATA_FILE_NAME.fullmatch, os.listdir(self._pending_path)))  # noqa: PTH208
            shutil.rmtree(self._pending_path)

    def delete_model(self) -> None:
        """Delete a valid manifest and its data files. Every other file is left."""
        with translate_write_errors(self.path):
            if names := self.list_committed_files():
                self._mark_pending(names)
                self.manifest_path.unlink()
            self.delete_uncommitted_files()

    def create_corruption_error(self, cause: object) -> ModelFormatError:
        """Return the error that reports this directory as damaged by `cause`."""
        return ModelFormatError(f"The model in {self.path} is damaged: {cause}.")

    def _get_regular_file(self, name: str) -> Path:
        path = self.path / name
        if path.is_symlink() or not path.is_file():
            raise self.create_corruption_error(f"{name} is missing, or is not a regular file")
        return path

    def read_document(self, name: str = MANIFEST_NAME) -> dict[str, Any]:
        """Return the JSON file `name`, by default the manifest.

        Raises:
            ModelFormatError: The file is absent, has a newer format or does not match its checksum.
        """
        if not (self.path / name).exists():
            raise ModelFormatError(f"There is no model in {self.path}: it has no {name}.")
        content = self._get_regular_file(name).read_bytes()
        try:
            document = json.loads(content)
            is_newer = document["format"] > FORMAT_VERSION
        except (ValueError, RecursionError, KeyError, TypeError) as error:
            raise self.create_corruption_error(f"{name} cannot be parsed ({error})") from error
        if is_newer:
            raise ModelFormatError(
                f"The model in {self.path} has format {document['format']}, "
                f"which is newer than this Torsor's ({FORMAT_VERSION}). Upgrade Torsor."
            )
        if document.get("checksum") != _compute_checksum(document):
            raise self.create_corruption_error(f"{name} does not match its checksum")
        return document

    def verify_file(self, name: str) -> Path:
        """Return the path of the data file `name`, or raise `ModelFormatError` if it does not match its digest."""
        match = _DATA_FILE_NAME.fullmatch(name)
        if not match:
            raise self.create_corruption_error(f"{MANIFEST_NAME} lists {name!r}, which is not a data file's name")
        if _compute_file_digest(self._get_regular_file(name)) != match["digest"]:
            raise self.create_corruption_error(f"{name} is truncated or modified")
        return self.path / name
