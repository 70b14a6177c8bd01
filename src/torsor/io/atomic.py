"""The atomic writer that every output goes through."""

import contextlib
import errno
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import safetensors

from torsor.errors import OutputError

STAGING_PREFIX = ".writing-"


class WriteError(OutputError):
    """The operating system failed a write. Unlike a rejected output path, the same request can succeed later."""


def is_disk_full_error(error: BaseException) -> bool:
    """Return whether `error` reports a full file system or an exceeded quota."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def validate_not_input(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Check that no path in `outputs` is one of `inputs`, under any name or through any link.

    Raises:
        OutputError: Writing or deleting an output would destroy an input. The message names those files.
    """
    existing_inputs = [path for path in inputs if path.exists()]
    conflicts = [str(path) for path in outputs if path.exists() and any(map(path.samefile, existing_inputs))]
    if conflicts:
        raise OutputError(f"The output would replace the input {', '.join(conflicts)}. Choose another output path.")


@contextlib.contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise `WriteError` for `path` when the block fails to write. Polars and safetensors wrap `OSError`."""
    try:
        yield
    except (OSError, pl.exceptions.ComputeError, safetensors.SafetensorError) as error:
        wrapped = re.search(r"\(os error (\d+)\)", str(error)) if os.name == "posix" else None
        cause = os.strerror(int(wrapped[1])) if wrapped else getattr(error, "strerror", None) or error
        destination = Path(*(part for part in path.parts if not part.startswith(STAGING_PREFIX)))
        raise WriteError(f"Cannot write {destination}: {cause}.") from error


@contextlib.contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory inside `parent`, from which `publish_file` can rename files atomically."""
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent) as directory:
        yield Path(directory)


def publish_file(staged: Path, destination: Path) -> None:
    """Flush `staged` to disk and rename it to `destination`, replacing any file there."""
    with staged.open("r+b") as file:
        os.fsync(file.fileno())
    staged.replace(destination)


def flush_directory(path: Path) -> None:
    """Make the renames in the directory `path` durable. Windows and some network file systems do not support this."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block completes.

    Raises:
        OutputError: The file cannot be written. Any previous file at `path` is unchanged.
    """
    with translate_write_errors(path), create_staging_directory(path.parent) as directory:
        yield directory / "staged"
        publish_file(directory / "staged", path)
