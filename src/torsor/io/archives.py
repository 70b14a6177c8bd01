"""Extraction of zip and tar archives: regular files only, inside one directory, within the size limits."""

import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryFile
from typing import IO

from torsor.errors import DataError, LimitExceededError
from torsor.io.atomic import translate_write_errors
from torsor.io.compression import DECOMPRESSION_ERRORS, get_format_suffix, read_blocks, validate_expansion
from torsor.io.parse_errors import translate_parse_errors

ARCHIVE_SUFFIXES = (".zip", ".tar")
MAX_MEMBERS = 10_000
_MAX_PATH_DEPTH = 32
# An encrypted zip raises RuntimeError, an unknown compression NotImplementedError, and a bad offset ValueError.
ARCHIVE_ERRORS = (*DECOMPRESSION_ERRORS, zipfile.BadZipFile, tarfile.TarError, RuntimeError, ValueError)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Yield the zip archive at `path`, after checking the sizes that it declares, which `zipfile` enforces."""
    with translate_parse_errors(path, "a zip archive", *ARCHIVE_ERRORS), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        _validate_size(path, len(members), sum(member.file_size for member in members))
        yield archive


def extract_archive(path: Path, directory: Path) -> None:
    """Extract the zip or tar archive at `path` into `directory`.

    Raises:
        DataError: The archive is corrupt, or has a link, a device or a path outside `directory`.
        LimitExceededError: The archive has too many members or bytes.
        OutputError: The file system of `directory` is full.
    """
    with translate_write_errors(directory.parent):
        (_extract_tar if get_format_suffix(path) == ".tar" else _extract_zip)(path, directory)


def _extract_zip(path: Path, directory: Path) -> None:
    with open_zip(path) as archive:
        for member in archive.infolist():
            # Opening a member compares the two copies of its name.
            with archive.open(member) as content:
                # A corrupt length field makes the following directory entries part of this one.
                if b"PK\x01\x02" in member.comment + member.extra:
                    raise zipfile.BadZipFile("its central directory is corrupt")
                if not member.filename.endswith("/"):
                    _write_member(content, path, directory, member.filename)


def _extract_tar(path: Path, directory: Path) -> None:
    with translate_parse_errors(path, "a tar archive", *ARCHIVE_ERRORS), TemporaryFile() as decompressed:
        decompressed.writelines(read_blocks(path))  # tarfile stops before the compressed stream's checksum
        decompressed.seek(0)
        with tarfile.open(fileobj=decompressed, mode="r:") as archive:
            byte_count = 0
            for member_count, member in enumerate(archive, 1):
                byte_count += member.size
                _validate_size(path, member_count, byte_count)
                if member.isdir():
                    continue
                content = archive.extractfile(member) if member.isreg() else None
                if content is None:
                    raise DataError(f"{path} contains {member.name!r}, which is a link or a device, not a file.")
                _write_member(content, path, directory, member.name)
            # tarfile treats a truncated or corrupt header as the end of the archive.
            decompressed.seek(archive.offset)
            if decompressed.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise DataError(f"{path} is corrupt or truncated.")


def _validate_size(path: Path, member_count: int, byte_count: int) -> None:
    if member_count > MAX_MEMBERS:
        raise LimitExceededError(f"{path} contains over {MAX_MEMBERS:,} files.")
    validate_expansion(byte_count, path.stat().st_size, path)


def _write_member(content: IO[bytes], archive_path: Path, directory: Path, name: str) -> None:
    member = PureWindowsPath(name)  # recognises both path separators, and drive letters
    if member.anchor or ".." in member.parts or not 0 < len(member.parts) <= _MAX_PATH_DEPTH:
        raise DataError(f"{archive_path} contains {name[:100]!r}, which is not a relative path inside the archive.")
    destination = directory.joinpath(*member.parts)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with destination.open("xb") as file:
        shutil.copyfileobj(content, file)
