"""A kill or a full disk at any write leaves a complete model, and the run resumes to the same result."""

import errno
import itertools
import os
import shutil

import polars as pl
import pytest
from pipeline_helpers import train_model

import torsor
from torsor.errors import OutputError
from torsor.io.atomic import create_staging_directory, write_file_atomically
from torsor.pipelines import embedding
from torsor.storage import runs
from torsor.storage.directory import PENDING_DIRECTORY, ModelDirectory

pytestmark = [pytest.mark.usefixtures("quick_compiles"), pytest.mark.filterwarnings("ignore:.*leaked")]

OPTIONS = {"epochs": 2, "seed": 5, "checkpoint_seconds": 0}
NEW_TRIPLES = [("new", "0", "01")]


def intercept_calls(patch, names, callback):
    """Call `callback` before each call of the functions `names` of `os`, except those that `callback` makes."""
    active_callbacks = []

    def wrap_function(function):
        def call_function(*arguments, **keywords):
            if not active_callbacks:
                active_callbacks.append(callback)
                try:
                    callback()
                finally:
                    active_callbacks.clear()
            return function(*arguments, **keywords)

        return call_function

    for name in names:
        patch.setattr(os, name, wrap_function(getattr(os, name)))


def fill_disk(patch, write_count):
    """Make every write after the first `write_count` fail with ENOSPC."""
    counter = itertools.count()

    def count_write():
        if next(counter) >= write_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    intercept_calls(patch, ("replace",), count_write)


def read_files(path):
    """Return the files of the model in `path`, whose names hold their digests, after verifying them."""
    directory = ModelDirectory(path)
    return {directory.verify_file(name).name for name in directory.list_committed_files()}


def list_entries(path):
    return {entry.name for entry in path.iterdir()}


@pytest.fixture(autouse=True)
def reuse_compiled_programs(monkeypatch):
    """Tracing takes most of the time of each of the many equal runs."""
    create_training_step, create_ranker, steps, rankers = embedding.create_training_step, embedding.TiledRanker, {}, {}

    def get_step(graph, scorer, shards):
        key = scorer.settings, graph.train.tobytes()
        steps[key] = steps.get(key) or create_training_step(graph, scorer, shards)
        return steps[key]

    def get_ranker(scorer, shards):
        return rankers.setdefault(shards.n_entities, create_ranker(scorer, shards))

    monkeypatch.setattr(embedding, "create_training_step", get_step)
    monkeypatch.setattr(embedding, "TiledRanker", get_ranker)


@pytest.fixture
def previous(tmp_path):
    train_model(out=tmp_path / "previous", epochs=2)
    return tmp_path / "previous"


@pytest.mark.parametrize("refit", [False, True])
def test_run_killed_before_any_rename_or_deletion_resumes(tmp_path, previous, monkeypatch, refit):
    out, snapshots, options = shutil.copytree(previous, tmp_path / "out"), {}, OPTIONS | {"refit": refit}
    previous_files, checkpoint = read_files(previous), ModelDirectory(out).checkpoint
    observed_models = []

    def save_snapshot():
        """Copy what a kill would leave, once for each state of the documents that decide how the run resumes."""
        observed_models.append(read_files(out))
        read_files(checkpoint.path)
        documents = out / "model.json", checkpoint.manifest_path, checkpoint.path / runs.MARKER_NAME
        state = tuple(path.exists() and path.read_bytes() for path in documents)
        if state[-1] and state not in snapshots:
            snapshots[state] = shutil.copytree(out, tmp_path / f"snapshot-{len(snapshots)}")

    with monkeypatch.context() as patch:
        intercept_calls(patch, ("replace", "unlink"), save_snapshot)
        train_model(out=out, overwrite=True, **options)
    expected = read_files(out)
    assert expected != previous_files and all(files in (previous_files, expected) for files in observed_models)
    assert len(snapshots) >= 4 + refit
    for snapshot in snapshots.values():
        train_model(out=snapshot, resume=True, **options)
        assert read_files(snapshot) == expected and list_entries(snapshot) == list_entries(out)


def test_full_disk_at_any_write_keeps_the_previous_model_and_the_run_resumes(tmp_path, previous, monkeypatch):
    train_model(out=tmp_path / "expected", **OPTIONS)
    for write_count in itertools.count(1):  # the first write is the run marker
        out = shutil.copytree(previous, tmp_path / f"out-{write_count}")
        try:
            with monkeypatch.context() as patch:
                fill_disk(patch, write_count)
                train_model(out=out, overwrite=True, **OPTIONS)
            break
        except OutputError as error:
            assert str(out) in str(error) and "No space left" in str(error) and "--resume" in str(error)
        assert read_files(out) == read_files(previous) and not list(out.rglob(PENDING_DIRECTORY))
        train_model(out=out, resume=True, **OPTIONS)
        assert read_files(out) == read_files(tmp_path / "expected")
    assert write_count > 10


def test_full_disk_during_an_update_keeps_the_model_that_it_overwrites(previous, monkeypatch):
    model, expected = torsor.load(previous), (read_files(previous), list_entries(previous))
    for write_count in range(5):  # three graph files, the weights and the manifest
        with monkeypatch.context() as patch, pytest.raises(OutputError, match="No space left"):
            fill_disk(patch, write_count)
            torsor.update(model, NEW_TRIPLES, freeze=True, out=previous, overwrite=True, progress=False)
        assert (read_files(previous), list_entries(previous)) == expected


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
def test_error_names_the_destination_and_the_cause_that_a_library_wraps(tmp_path):
    with (
        pytest.raises(OutputError) as raised,
        create_staging_directory(tmp_path) as staging,
        write_file_atomically(staging / "a.parquet"),
    ):
        pl.DataFrame({"a": [1]}).write_parquet("/dev/full")
    assert str(raised.value) == f"Cannot write {tmp_path / 'a.parquet'}: No space left on device."


def test_files_of_a_killed_writer_are_deleted_before_the_first_write(tmp_path):
    directory = ModelDirectory(tmp_path)
    name = directory.checkpoint.add_file("live-0", ".safetensors", lambda path: path.write_text("not committed"))
    with directory.lock():
        assert not (directory.checkpoint.path / name).exists()
