"""The fixtures of every released format load completely, and their checkpoints resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from support import get_tables

import torsor
from torsor.storage import format_1
from torsor.storage.directory import FORMAT_VERSION, ModelDirectory
from torsor.storage.metadata import StopReason, UpdateSummary
from torsor.storage.models import read_manifest

ROOT = Path(__file__).parent / "fixtures"
FORMATS = [f"format-{version}" for version in range(1, FORMAT_VERSION + 1)]
SCORER_FAMILIES = "AttE", "ComplEx", "ConvE", "HypercomplexE", "MuRP", "PairRE", "QuatH", "RotH", "RotatE"
RUN_KINDS = "checkpoint", "refit", "refit-checkpoint", "typed", "updated"
FIXTURES = [f"format-1/{name}" for name in SCORER_FAMILIES]
FIXTURES += [f"{version}/{name}" for version in FORMATS for name in RUN_KINDS]
TRIPLES = [(f"p{i}", "visits", f"t{i % 4}-{j}") for i in range(40) for j in range(6)]


@pytest.mark.parametrize("name", FIXTURES)
def test_fixture_gives_its_recorded_scores_and_record(name):
    expected = pl.read_csv(ROOT / name / "scores.tsv", separator="\t", infer_schema=False)
    model = torsor.load(ROOT / name)
    actual = model.score(expected.drop("score"))
    np.testing.assert_allclose(actual["score"], expected["score"].cast(float), rtol=1e-4, atol=1e-4)
    record = json.loads(next((ROOT / name).rglob("model.json")).read_text())["record"]
    record.pop("progress", None)
    assert {key: model.record[key] for key in record} == record


@pytest.mark.parametrize("version", FORMATS[1:])
def test_reranked_fixture_gives_its_recorded_scores_and_probabilities(version):
    model, expected = (
        torsor.load(ROOT / version / "reranked"),
        pl.read_csv(ROOT / version / "reranked" / "answers.tsv", separator="\t"),
    )
    triples = expected.select("head", "relation", "tail")
    actual = model.score(triples, probability=True).with_columns(
        balanced=model.score(triples, prior=0.5)["probability"]
    )
    assert "embedding_score" in actual.columns
    for column in ("score", "probability", "balanced"):
        np.testing.assert_allclose(actual[column], expected[column], rtol=0.01, atol=0.005)


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("name", ["checkpoint", "refit-checkpoint"])
@pytest.mark.parametrize("version", FORMATS)
def test_checkpoint_resumes_to_the_weights_of_the_uninterrupted_run(version, name, tmp_path):
    directory = shutil.copytree(ROOT / version / name, tmp_path / "run")
    assert not torsor.load(directory).state.metadata.is_finished
    model = torsor.train(TRIPLES, out=directory, resume=True, progress=False)
    expected, actual = safetensors.numpy.load_file(directory / "resumed.safetensors"), get_tables(model.embedding)
    # The fixtures were written on another CPU and compiler, so the last bits may differ.
    np.testing.assert_allclose(actual.entities, expected["entities"][: len(actual.entities)], atol=1e-4)
    np.testing.assert_allclose(actual.relations, expected["relations"], atol=1e-4)
    assert torsor.load(directory).state.metadata.is_finished and not (directory / "checkpoint").exists()


@pytest.mark.parametrize("version", FORMATS)
def test_metadata_is_decoded_and_survives_saving_in_the_current_format(version, tmp_path):
    refit, updated = (torsor.load(ROOT / version / name) for name in ("refit", "updated"))
    before_refit = refit.state.metadata.before_refit
    assert before_refit.summary.stop_reason == StopReason.MAX_EPOCHS and set(before_refit.evaluations) == {
        "valid",
        "test",
    }
    assert updated.state.metadata.updates == (UpdateSummary(2, 1, 1, is_frozen=False, epoch_count=2),)
    for model in (refit, updated):
        model.save(tmp_path, overwrite=True)
        assert torsor.load(tmp_path).state.metadata == model.state.metadata


def test_training_state_is_encoded_as_format_1_wrote_it():
    directory = ModelDirectory(ROOT / "format-1" / "checkpoint").checkpoint
    encoded = format_1.encode_training_state(read_manifest(directory).training_state)
    assert encoded == directory.read_document()["record"]["progress"]


def test_typed_fixtures_keep_their_names_types_and_weights():
    graphs = [torsor.load(ROOT / version / "typed").graph for version in FORMATS]
    for graph in graphs:
        assert graph.vocabulary.entities.row(5) == ("0", "drug 0", "drug") and set(graph.weights) == {1, 2, 3}
    assert (graphs[1].undirected_relations, graphs[1].held_out_relations) == (("resembles",), ("treats",))
    assert len(graphs[1].held_out_weights["test"]) == len(graphs[1].test)
