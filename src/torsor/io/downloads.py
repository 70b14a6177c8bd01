"""Downloads that are verified and cached."""

__lazy_modules__ = ["pooch", "requests"]

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests

from torsor.errors import DataError, TorsorError
from torsor.io.atomic import is_disk_full_error, translate_write_errors
from torsor.io.compression import validate_unpacked_size

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Download:
    """A remote file, with its checksum if the publisher gives one."""

    url: str
    sha256: str | None

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch_files(downloads: Sequence[Download], directory: Path) -> None:
    """Download into `directory` each of `downloads` that is absent or fails its checksum.

    Raises:
        DataError: A download failed. The message says which files to supply manually.
        LimitExceededError: A file exceeds the size limit.
        OutputError: `directory` cannot be created, or its file system is full.
    """
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    for download in downloads:
        try:
            pooch.retrieve(download.url, download.sha256, download.file_name, directory, downloader=_stream_to_file)
        except TorsorError:
            raise
        except (OSError, ValueError) as error:
            if is_disk_full_error(error):
                with translate_write_errors(directory):
                    raise
            cause = "it is not the expected file" if type(error) is ValueError else type(error).__name__
            if (directory / download.file_name).exists():
                cause += "; the cached copy fails its checksum"
            urls = [item.url for item in downloads if item is download or not (directory / item.file_name).exists()]
            raise DataError(
                f"Could not download {download.file_name} ({cause}). "
                f"Download {' and '.join(urls)} manually into {directory}."
            ) from error


def _stream_to_file(url: str, output_path: str, _registry: object) -> None:
    """Implement Pooch's downloader protocol with a limit on size."""
    with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response, Path(output_path).open("wb") as file:
        response.raise_for_status()
        validate_unpacked_size(int(response.headers.get("Content-Length", 0)), url)
        for chunk in response.iter_content(_CHUNK_BYTES):
            file.write(chunk)
            validate_unpacked_size(file.tell(), url)
    # Without a checksum, a captive portal's login page would be cached permanently.
    if url.endswith(".zip") and not zipfile.is_zipfile(output_path):
        raise ValueError("not a zip archive")
