"""Model directories can be moved, survive failures, never load wrong weights, and never delete users' files."""

import errno
import json
import os
import shutil
import stat
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from support import (
    create_embedding,
    create_model,
    create_random_graph,
    create_random_tables,
    create_scorer,
    have_same_weights,
    run_torsor,
)

import torsor
from torsor.errors import ModelFormatError, OutputError
from torsor.io.components import Component
from torsor.scoring.weights import compute_table_shapes
from torsor.storage import models
from torsor.storage.directory import PENDING_DIRECTORY, ModelDirectory
from torsor.storage.tables import read_tables

USER_FILE_NAMES = "notes.txt", "edges-1767679200000000.parquet", "weights-0-0123456789abcdef.safetensors"


def create_untrained_model(graph=None, devices=1, seed=0):
    graph, scorer = graph or create_random_graph(31), create_scorer(model="RotH", dim=4, biases=2)
    return create_model(create_embedding(graph, scorer, create_random_tables(scorer, graph, seed), devices))


def list_files(path):
    return {str(file.relative_to(path)) for file in path.rglob("*") if file.is_file()}


@pytest.fixture
def saved(tmp_path):
    model = create_untrained_model(devices=2)
    model.save(tmp_path / "model")
    return model, tmp_path / "model"


def test_moved_directory_gives_the_same_scores_in_a_new_process(tmp_path):
    pairs = ("nan", "NA"), ("null", "None"), ("N/A", "NaN"), ("007", "7"), ("2,4-D", '3" disc')
    triples = [(head, "r", tail) for head, tail in pairs]
    model = create_untrained_model(torsor.load_graph(triples), devices=4)
    model.save(tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "moved [1]")
    (tmp_path / "triples.tsv").write_text("".join("\t".join(triple) + "\n" for triple in triples))
    rows = json.loads(run_torsor("score", moved, tmp_path / "triples.tsv", "--json"))
    assert [(row["head"], row["relation"], row["tail"]) for row in rows] == triples
    assert [row["score"] for row in rows] == pytest.approx(model.score(triples)["score"].to_list(), abs=1e-5)
    loaded = torsor.load(moved).graph
    assert loaded.vocabulary == model.graph.vocabulary and np.array_equal(loaded.train, model.graph.train)


def test_components_attributes_and_relation_flags_round_trip(tmp_path):
    graph = create_random_graph(31)
    attributes = pl.DataFrame({"description": [f"entity {i}" for i in range(31)]})
    vocabulary = replace(graph.vocabulary, attributes=attributes)
    graph = replace(graph, vocabulary=vocabulary, undirected_relations=("1",), held_out_relations=("2",))
    arrays = {"transposed": np.arange(6.0).reshape(2, 3).T, "empty": np.empty((0, 2), np.int8), "scalar": np.int64(3)}
    components = {"first": Component({"text": "é\n", "values": [1, None]}, arrays), "second": Component()}
    torsor.Model(replace(create_untrained_model(graph).state, components=components)).save(tmp_path)
    state = torsor.load(tmp_path).state
    assert {name: value.metadata for name, value in state.components.items()} == {
        name: value.metadata for name, value in components.items()
    }
    for name, array in arrays.items():
        np.testing.assert_array_equal(state.components["first"].arrays[name], array, strict=True)
    loaded = state.embedding.graph
    assert loaded.vocabulary.attributes.equals(attributes)
    assert (loaded.undirected_relations, loaded.held_out_relations) == (("1",), ("2",))


@pytest.mark.parametrize("devices", [1, 2, 3])
def test_tables_saved_on_one_mesh_load_on_any_other(saved, devices):
    model, directory = saved[0], ModelDirectory(saved[1])
    embedding = create_untrained_model(devices=devices).embedding
    names, shapes = directory.read_document()["files"]["weights"], compute_table_shapes(embedding.scorer, 3)
    loaded = replace(embedding, weights=read_tables(directory, names, embedding.shards, shapes))
    assert np.array_equal(
        loaded.gather_rows(np.arange(31)), create_random_tables(embedding.scorer, model.graph).entities
    )


def test_corruption_gives_an_error_or_the_correct_model(saved):
    (model, path), rng, error_count = saved, np.random.default_rng(0), 0
    for file in sorted(path.glob("[!.]*")):
        content = file.read_bytes()
        for index in [0, *rng.integers(len(content), size=15)]:
            flipped = content[:index] + bytes([content[index] ^ 1 << rng.integers(8)]) + content[index + 1 :]
            for corrupted in (content[:index], flipped, None):
                file.unlink(missing_ok=True) if corrupted is None else file.write_bytes(corrupted)
                try:
                    assert have_same_weights(torsor.load(path), model)
                except ModelFormatError as error:
                    error_count += 1
                    assert str(path) in str(error) and "\n" not in str(error)
        file.write_bytes(content)
    assert error_count > 250


def test_all_files_have_the_same_permissions(saved):
    assert len({path.stat().st_mode for path in saved[1].glob("[a-z]*")}) == 1


def test_newer_format_is_named_in_the_error(saved):
    manifest = saved[1] / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(ModelFormatError, match=r"format 99, which is newer.*Upgrade"):
        torsor.load(saved[1])


@pytest.mark.parametrize("change", ["outside", "symlink", "dim", "shard", "ids", "no files", "no record"])
def test_inconsistent_directory_is_rejected(saved, tmp_path, change):
    directory = ModelDirectory(saved[1])
    manifest = directory.read_document()
    files, name = manifest["files"], manifest["files"]["facts"][0]
    shutil.copy(directory.path / name, tmp_path / name)
    if change == "outside":
        files["facts"] = [f"../{name}"]
    elif change == "symlink":
        (directory.path / name).unlink()
        (directory.path / name).symlink_to(tmp_path / name)
    elif change == "dim":
        manifest["settings"]["dim"] = 8
    elif change == "shard":
        files["weights"].pop()
    elif change == "ids":
        splits = dict.fromkeys(("train", "valid", "test"), np.int32([[0, 0, 31]]))
        files["facts"] = [
            directory.add_file("facts", ".safetensors", lambda to: safetensors.numpy.save_file(splits, to))
        ]
    elif change == "no files":
        files.clear()
    else:
        manifest["record"] = None
    directory.commit(manifest)
    with pytest.raises(ModelFormatError, match="is damaged"):
        torsor.load(directory.path)
    directory.delete_model()
    assert (tmp_path / name).exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"updates": [dict.fromkeys(("facts", "frozen", "epochs", "entities", "relations"), "1")]}, "triple_count"),
        ({"splitting": []}, "splitting"),
        ({"run_id": 7}, "run_id"),
    ],
)
def test_record_value_of_another_type_is_rejected(saved, change, cause):
    directory = ModelDirectory(saved[1])
    manifest = directory.read_document()
    directory.commit(manifest | {"record": manifest["record"] | change})
    with pytest.raises(ModelFormatError, match=f"is damaged.*{cause}"):
        torsor.load(directory.path)


@pytest.mark.parametrize(
    "change",
    [{"train": np.ones((2, 3))}, {"test": np.ones((2, 4), np.int32)}, {"weights": np.ones(3, np.float32)}],
    ids=["float ids", "four columns", "too few weights"],
)
def test_invalid_graph_array_is_rejected(saved, change):
    directory, tensors = ModelDirectory(saved[1]), saved[0].graph.splits | change
    manifest = directory.read_document()
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    name = directory.add_file("facts", ".safetensors", lambda path: safetensors.numpy.save_file(tensors, path))
    directory.commit(manifest | {"files": manifest["files"] | {"facts": [name]}})
    with pytest.raises(ModelFormatError, match=r"is damaged.*triples"):
        torsor.load(directory.path)


def test_integer_beyond_the_json_parsers_limit_is_rejected(saved):
    (saved[1] / "model.json").write_text('{"format": ' + "9" * 5000 + "}")
    with pytest.raises(ModelFormatError, match="cannot be parsed"):
        torsor.load(saved[1])


def test_overwrite_is_required_and_deletes_only_the_previous_model(saved):
    path, other = saved[1], create_untrained_model(seed=1)
    (path / "checkpoint").mkdir()
    user_files = {prefix + name for name in USER_FILE_NAMES for prefix in ("", "checkpoint/")}
    for name in user_files:
        (path / name).write_text("mine")
    with pytest.raises(OutputError, match="already holds a model"):
        other.save(path)
    other.save(path, overwrite=True)
    assert have_same_weights(torsor.load(path), other)
    assert list_files(path) - {".lock"} == user_files | ModelDirectory(path).list_committed_files() | {"model.json"}


def test_next_writer_deletes_the_files_of_a_killed_one(saved, tmp_path):
    directory, killed = ModelDirectory(saved[1]), tmp_path / "killed"
    (directory.path / USER_FILE_NAMES[1]).write_text("mine")
    expected = list_files(directory.path)
    directory.add_file("live-0", ".safetensors", lambda path: path.write_text("complete but not committed"))

    def copy_during_write(path):
        path.write_text("partial")
        shutil.copytree(directory.path, killed)

    directory.add_file("first-0", ".safetensors", copy_during_write)
    assert len(list_files(killed) - expected) == 3
    saved[0].save(killed, overwrite=True)
    assert list_files(killed) == expected


def test_input_file_in_the_previous_model_is_never_deleted(saved):
    entities = next(saved[1].glob("entities-*"))
    graph = replace(create_random_graph(40), source_paths=(entities,))
    with pytest.raises(OutputError, match=entities.name):
        create_untrained_model(graph).save(saved[1], overwrite=True)
    assert entities.exists()


@pytest.mark.parametrize("is_checkpoint", [False, True])
def test_load_restarts_if_a_writer_replaces_the_files(saved, monkeypatch, is_checkpoint):
    path, other, read_graph_files = saved[1], create_untrained_model(seed=1), models.read_graph_files
    if is_checkpoint:
        path = path.parent
        saved[1].rename(path / "checkpoint")

    def replace_model_then_read(*arguments):
        monkeypatch.setattr(models, "read_graph_files", read_graph_files)
        other.save(path, overwrite=True)
        return read_graph_files(*arguments)

    monkeypatch.setattr(models, "read_graph_files", replace_model_then_read)
    assert have_same_weights(torsor.load(path), other)


@pytest.mark.parametrize("failing_write", range(1, 6))
def test_full_disk_gives_an_error_and_leaves_only_the_old_model(saved, monkeypatch, failing_write):
    writes, expected = [], list_files(saved[1])

    def fail_fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            return
        writes.append(1)
        if len(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fail_fsync)
    with pytest.raises(OutputError, match=r"Cannot write .*No space left"):
        create_untrained_model(create_random_graph(40), seed=1).save(saved[1], overwrite=True)
    assert have_same_weights(torsor.load(saved[1]), saved[0])
    assert list_files(saved[1]) == expected and not (saved[1] / PENDING_DIRECTORY).exists()


def test_unwritable_or_locked_directory_is_rejected_before_the_data_is_read(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="Cannot write"):
        torsor.train("absent.tsv", out=tmp_path / "file" / "run")
    with ModelDirectory(tmp_path).lock(), pytest.raises(OutputError, match="Another run is writing"):
        torsor.train("absent.tsv", out=tmp_path)
