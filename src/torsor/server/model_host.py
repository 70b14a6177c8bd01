"""Holds the served model, and switches to a new one when its directory changes."""

import contextlib
import gc
import hashlib
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

from torsor.errors import TorsorError
from torsor.model import load
from torsor.server.metrics import ServerMetrics
from torsor.server.served_model import ServedModel
from torsor.storage.directory import DIGEST_LENGTH, ModelDirectory

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


class ModelHost:
    """Loads and warms up the model in the directory `path`.

    Attributes:
        current: The model for new requests. A request keeps the one that it started with.
        is_stale: Whether the directory has changed to something that could not be loaded.

    Raises:
        ModelFormatError: The directory is missing, corrupt or in a newer format.
    """

    def __init__(self, path: Path, metrics: ServerMetrics) -> None:
        self.directory, self._metrics, self.is_stale = ModelDirectory(path.absolute()), metrics, False
        self._listing, version = self._list_files(), self._read_version()
        model = load(path)
        logger.info("Warming up %r.", model)
        self.current = ServedModel(model, version or "checkpoint")

    def reload_if_changed(self) -> None:
        """Switch to the directory's model if it is new, complete and warmed up. A failure is logged, not raised."""
        if (listing := self._list_files()) == self._listing:
            return
        self._listing, version = listing, self._read_version()
        if version is None or version == self.current.version:
            self.is_stale = version is None
            return
        try:
            self.current, self.is_stale = ServedModel(load(self.directory.path), version), False
        except Exception as error:
            self.is_stale = True
            cause = error if isinstance(error, TorsorError) else repr(error)
            logger.warning("Still serving version %s, since the new model failed: %s", self.current.version, cause)
        else:
            logger.info("Switched to version %s.", version)
        self._metrics.reloads.labels("failed" if self.is_stale else "switched").inc()
        gc.collect()  # a model has reference cycles

    @contextlib.contextmanager
    def watch_directory(self) -> Iterator[None]:
        """Call `reload_if_changed` periodically in a thread, inside the block."""
        stop_event = threading.Event()

        def poll_directory() -> None:
            while not stop_event.wait(_POLL_SECONDS):
                self.reload_if_changed()

        thread = threading.Thread(target=poll_directory, name="torsor-reloader")
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def _list_files(self) -> set[tuple[str, int, int, int]] | None:
        """Return the identity of every file, so that a directory that is still being copied is retried."""
        try:
            statuses = {path.name: path.lstat() for path in self.directory.path.iterdir()}
        except OSError:
            return None
        return {(name, status.st_ino, status.st_size, status.st_mtime_ns) for name, status in statuses.items()}

    def _read_version(self) -> str | None:
        with contextlib.suppress(OSError):
            if self.directory.manifest_path.is_file():
                return hashlib.sha256(self.directory.manifest_path.read_bytes()).hexdigest()[:DIGEST_LENGTH]
        return None
