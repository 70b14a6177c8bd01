"""Ties a checkpoint to one run, so that `resume` never continues a superseded run or reports another run's model."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from torsor.devices import cluster
from torsor.errors import ModelFormatError, OutputError
from torsor.io.atomic import WriteError, validate_not_input
from torsor.storage import format_2
from torsor.storage.directory import ModelDirectory
from torsor.storage.metadata import RunMarker

MARKER_NAME = "run.json"


def acquire_write_lock(directory: ModelDirectory) -> contextlib.AbstractContextManager[None]:
    """Return a context in which the primary process holds the lock for all of the run's processes."""
    return directory.lock() if cluster.is_primary_process() else contextlib.nullcontext()


def validate_output_directory(directory: ModelDirectory, overwrite: bool) -> None:
    """Raise `OutputError` if `directory` holds a model or a checkpoint and `overwrite` is false."""
    if (directory.has_model or directory.checkpoint.has_model) and not overwrite:
        content = "a model" if directory.has_model else "an unfinished run, which --resume (resume=True) continues"
        raise OutputError(
            f"{directory.path} already holds {content}. Choose another directory, or give --overwrite (overwrite=True)."
        )


def validate_inputs_are_kept(directory: ModelDirectory, inputs: Iterable[Path]) -> None:
    """Raise `OutputError` if writing a model to `directory` would replace or delete one of `inputs`."""
    outputs = [directory.checkpoint.path / MARKER_NAME]
    for target in (directory, directory.checkpoint):
        outputs += [target.manifest_path, *(target.path / name for name in sorted(target.list_committed_files()))]
    validate_not_input(outputs, inputs)


def read_checksum(directory: ModelDirectory) -> str | None:
    """Return the checksum of the manifest in `directory`, or None if there is no valid manifest."""
    try:
        return directory.read_document()["checksum"]
    except ModelFormatError:
        return None


def _read_marker(directory: ModelDirectory) -> RunMarker | None:
    try:
        return format_2.decode_marker(directory.checkpoint.read_document(MARKER_NAME))
    except (ModelFormatError, KeyError):
        return None


def _read_run_id(directory: ModelDirectory) -> str | None:
    return directory.read_document()["record"].get("run_id")


def find_latest_run(directory: ModelDirectory) -> ModelDirectory | RunMarker | None:
    """Return the checkpoint or the model of the latest run in `directory`, or its marker if it has saved neither."""
    checkpoint, marker = directory.checkpoint, _read_marker(directory)
    if marker is not None:
        if not directory.has_model or marker.replaced_checksum == read_checksum(directory):
            return checkpoint if checkpoint.has_model and _read_run_id(checkpoint) == marker.run_id else marker
    elif checkpoint.has_model:
        # A format-1 checkpoint has no marker. It is superseded by a model that was written after it.
        manifests = [candidate for candidate in (directory, checkpoint) if candidate.has_model]
        return max(manifests, key=lambda candidate: candidate.manifest_path.stat().st_mtime_ns)
    return directory if directory.has_model else None


@contextlib.contextmanager
def mark_run(directory: ModelDirectory, marker: RunMarker) -> Iterator[None]:
    """Write `marker` for the block. Every process must call this.

    If the block fails before the run's first checkpoint, the previous marker is restored, so that invalid input does
    not supersede an earlier run. An interrupt, a kill or a failed write leaves the new marker, so the run can resume.
    """
    cluster.synchronize_processes()  # every process has read the previous state
    if not cluster.is_primary_process():
        yield
        return
    checkpoint, previous_marker = directory.checkpoint, _read_marker(directory)
    if previous_marker is None and (checkpoint.path / MARKER_NAME).exists():
        raise OutputError(f"{checkpoint.path / MARKER_NAME} was not written by Torsor. Choose another directory.")
    previous_checksum = read_checksum(checkpoint)
    checkpoint.write_document(MARKER_NAME, format_2.encode_marker(marker))
    try:
        yield
    except WriteError as error:
        raise WriteError(f"{error} When that is fixed, continue with --resume (resume=True).") from error
    except Exception:
        if read_checksum(checkpoint) == previous_checksum:
            if previous_marker is None:
                (checkpoint.path / MARKER_NAME).unlink(missing_ok=True)
            else:
                checkpoint.write_document(MARKER_NAME, format_2.encode_marker(previous_marker))
        raise


def delete_checkpoint(directory: ModelDirectory) -> None:
    """Delete the checkpoint and the run marker of `directory`, on the primary process."""
    if cluster.is_primary_process():
        directory.checkpoint.delete_model()
        if _read_marker(directory):
            (directory.checkpoint.path / MARKER_NAME).unlink()


def delete_finished_checkpoint(directory: ModelDirectory) -> None:
    """Delete the checkpoint of a run that stopped after it had saved its model in `directory`."""
    marker = _read_marker(directory)
    if marker and marker.run_id == _read_run_id(directory):
        delete_checkpoint(directory)
