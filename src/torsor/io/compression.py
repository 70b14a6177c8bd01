"""Decompression of single files, and the limits on decompressed size."""

import bz2
import contextlib
import gzip
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torsor.errors import DataError, InvalidArgumentError, LimitExceededError

DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".tgz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
DECOMPRESSION_ERRORS: tuple[type[Exception], ...] = (EOFError, OSError, zlib.error, lzma.LZMAError)
with contextlib.suppress(ImportError):  # from Python 3.14, a member of a zip archive may use Zstandard
    from compression.zstd import ZstdError

    DECOMPRESSION_ERRORS += (ZstdError,)
BLOCK_BYTES = 2**22
MAX_EXPANSION_RATIO = 250
DEFAULT_MAX_UNPACKED_GB = 8.0
_EXPANSION_ALLOWANCE_BYTES = 2**26


def get_format_suffix(path: Path) -> str:
    """Return the suffix that names the format of `path`, in lower case: `.tsv` for `Edges.TSV.gz`."""
    if path.suffix.lower() == ".tgz":
        return ".tar"
    return _strip_compression_suffix(path).suffix.lower()


def get_stem(path: Path) -> str:
    """Return the name of `path` without its format and compression suffixes: `Edges` for `Edges.TSV.gz`."""
    return _strip_compression_suffix(path).stem


def read_blocks(path: Path) -> Iterator[bytes]:
    """Yield the decompressed content of `path`.

    Raises:
        DataError: The compressed stream is truncated or fails its checksum.
        LimitExceededError: The content exceeds the limit on size or on expansion.
    """
    file_size = path.stat().st_size
    validate_unpacked_size(file_size, path)
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    if decompress and not file_size:
        raise DataError(f"{path} is corrupt or truncated: it has 0 bytes.")
    unpacked_size = 0
    with path.open("rb") as file, decompress(file) if decompress else file as stream:
        while True:
            try:
                block = stream.read(BLOCK_BYTES)
            except DECOMPRESSION_ERRORS as error:
                raise DataError(f"{path} is corrupt or truncated: {error}.") from error
            if not block:
                return
            unpacked_size += len(block)
            validate_expansion(unpacked_size, file.tell() if decompress else unpacked_size, path)
            yield block


def validate_unpacked_size(byte_count: int, source: object) -> None:
    """Raise `LimitExceededError` if `byte_count` exceeds `TORSOR_MAX_UNPACKED_GB`."""
    setting = os.environ.get("TORSOR_MAX_UNPACKED_GB", DEFAULT_MAX_UNPACKED_GB)
    try:
        limit = int(float(setting) * 1e9)
    except (ValueError, OverflowError):
        raise InvalidArgumentError(f"TORSOR_MAX_UNPACKED_GB must be a number, got {setting!r}.") from None
    if byte_count > limit:
        raise LimitExceededError(
            f"{source} contains more than {limit / 1e9:g} GB. If you trust it, increase TORSOR_MAX_UNPACKED_GB."
        )


def validate_expansion(unpacked_size: int, packed_size: int, source: object) -> None:
    """Raise `LimitExceededError` for a decompression bomb, long before it reaches the size limit."""
    validate_unpacked_size(unpacked_size, source)
    if unpacked_size > max(_EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO * packed_size):
        raise LimitExceededError(
            f"{source} expands to over {MAX_EXPANSION_RATIO} times its size. If you trust it, expand it first."
        )


def _strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path
