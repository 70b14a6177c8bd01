"""`torsor export` replaces only the files of a previous export."""

import dataclasses
import json

import numpy as np
import pytest
from model_fixtures import create_clinic_graph, create_untrained_model, replace_graph, run_command

from torsor.errors import OutputError
from torsor.export import directory as export_directory


@pytest.fixture(scope="module")
def model():
    return create_untrained_model(create_clinic_graph())


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_command_replaces_the_previous_export_and_keeps_other_files(model, tmp_path, capsys):
    model.save(tmp_path / "model")
    out = tmp_path / "vectors"
    status, output, _ = run_command(capsys, "export", tmp_path / "model", "--out", out, "--format", "numpy")
    assert status == 0 and "Wrote relations.npz, relations.tsv, vectors.npy, vectors.tsv" in output
    np.testing.assert_array_equal(np.load(out / "vectors.npy"), model.embedding.weights.entities)

    (out / "vectors.txt").write_text("notes")
    arguments = "export", tmp_path / "model", "--out", out, "--index", "treats", "--overwrite", "--json"
    status, output, _ = run_command(capsys, *arguments)
    assert status == 0 and json.loads(output)["files"] == ["keys.npy", "keys.tsv", "queries.npy", "queries.tsv"]
    assert set(read_files(out)) == {*json.loads(output)["files"], "export.json", "vectors.txt"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("relations.tsv", "id\tname\n"),
        ("export.json", "not JSON"),
        ("export.json", "[1]"),
        ("export.json", '{"files": ["train.csv"]}'),
        ("export.json", '{"files": ["../train.csv"]}'),
    ],
)
def test_overwrite_rejects_files_that_no_export_wrote(model, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    (tmp_path / "train.csv").write_text("a,r,b\n")
    expected = read_files(tmp_path)
    with pytest.raises(OutputError, match=name):
        model.export(tmp_path, overwrite=True)
    assert read_files(tmp_path) == expected


def test_overwrite_rejects_an_exported_file_that_became_an_input(model, tmp_path):
    model.export(tmp_path, format="numpy")
    expected = read_files(tmp_path)
    graph = dataclasses.replace(model.graph, source_paths=(tmp_path / "vectors.tsv",))
    with pytest.raises(OutputError, match=r"input .*vectors\.tsv"):
        replace_graph(model, graph).export(tmp_path, overwrite=True)
    assert read_files(tmp_path) == expected


def test_failed_export_is_either_absent_or_marked_and_can_be_repeated(model, tmp_path, monkeypatch):
    model.export(tmp_path, format="numpy")
    expected, publish_file = read_files(tmp_path), export_directory.publish_file

    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    for target, replacement in (
        ("numpy.savez", raise_disk_full),
        ("torsor.export.directory.publish_file", lambda *paths: raise_disk_full(publish_file(*paths))),
    ):
        assert read_files(tmp_path) == expected
        with monkeypatch.context() as patch, pytest.raises(OutputError, match="No space left"):
            patch.setattr(target, replacement)
            model.export(tmp_path, overwrite=True)
    assert json.loads((tmp_path / "export.json").read_text())["incomplete"]
    manifest = model.export(tmp_path, format="word2vec", overwrite=True)
    assert set(read_files(tmp_path)) == {*manifest["files"], "export.json"}
