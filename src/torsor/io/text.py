"""Decoding of text files."""

import codecs
import io
from pathlib import Path

from torsor.errors import DataError, InvalidArgumentError, LimitExceededError
from torsor.io.compression import read_blocks

MAX_LINE_BYTES = 2**24


def read_text(
    path: Path, encoding: str | None = None, *, prefix: bytes = b"", allow_nul: bool = False, limit_lines: bool = True
) -> bytes:
    """Return the decompressed text of a file as UTF-8, with LF line ends and no byte-order mark.

    Args:
        path: The file.
        encoding: The file's encoding. The default is UTF-8.
        prefix: Bytes to put before the text, which saves the caller a copy.
        allow_nul: Whether NUL is valid. Otherwise it indicates UTF-16 or binary data, which can be valid UTF-8.
        limit_lines: Whether to enforce `MAX_LINE_BYTES`. A JSON or XML document is often a single line.

    Raises:
        InvalidArgumentError: `encoding` is not a text encoding.
        DataError: The file is corrupt, or is not in that encoding.
        LimitExceededError: The file or one of its lines is too long.
    """
    try:
        "".encode(encoding or "utf-8")  # also rejects binary codecs, such as zlib
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding or "utf-8")(), translate=True)
    except (LookupError, UnicodeError):
        message = f"Unknown --encoding {encoding!r}. Common ones are cp1252, latin-1 and utf-16."
        raise InvalidArgumentError(message) from None
    problem = f"is not {encoding or 'UTF-8'} text. Give its encoding with --encoding, such as cp1252 or utf-16."
    text = io.BytesIO()
    text.write(prefix)
    line_length = 0
    try:
        for block in read_blocks(path):
            # Concatenated files have a byte-order mark at the start of each part.
            decoded = decoder.decode(block).replace("\ufeff", "").encode()
            if not allow_nul and b"\0" in decoded:
                raise DataError(f"{path} {problem}")
            # A block is shorter than the limit, so only a line that spans blocks can exceed it.
            first_newline = decoded.find(b"\n")
            line_length += len(decoded) if first_newline < 0 else first_newline
            if limit_lines and line_length > MAX_LINE_BYTES:
                raise LimitExceededError(f"{path} has a line of over {MAX_LINE_BYTES // 2**20} MiB.")
            if first_newline >= 0:
                line_length = len(decoded) - decoded.rfind(b"\n") - 1
            text.write(decoded)
        text.write(decoder.decode(b"", final=True).encode())
    except UnicodeError as error:
        valid_bytes = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        line_number = text.getvalue().count(b"\n", len(prefix)) + valid_bytes.count(b"\n") + 1
        raise DataError(f"{path}, line {line_number}, {problem}") from error
    return text.getvalue()
