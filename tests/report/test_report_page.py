"""The model page and the query page."""

import base64
import itertools
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from model_fixtures import ODD_NAME, create_clinic_graph, create_family_graph, create_untrained_model, run_command

from torsor import Model, TorsorError
from torsor.graph import merge_splits
from torsor.report import charts, write_report
from torsor.report.projection import Projection, project_entities
from torsor.storage.metadata import BeforeRefit, EpochMetrics, StopReason, TrainingMetadata, TrainingSummary
from torsor.storage.models import ModelState

HISTORY = EpochMetrics(1, 2.0, None, 0.5, 0.5), EpochMetrics(2, 1.0, 0.3, 0.5, 1.0)
SUMMARY = TrainingSummary(2, 1.0, 2, StopReason.MAX_EPOCHS, HISTORY)


@pytest.fixture(scope="module")
def model():
    return create_untrained_model(create_clinic_graph(), "RotationH", initial_curvature=0.25)


@pytest.fixture
def render_page(tmp_path):
    def render_page(model, graph=None, metadata=None, **options):
        embedding = model.embedding if graph is None else replace(model.embedding, graph=graph)
        state = ModelState(embedding, metadata or TrainingMetadata(summary=SUMMARY))
        write_report(Model(state), tmp_path / "page.html", **options)
        return (tmp_path / "page.html").read_text("utf-8")

    return render_page


def extract_text(page):
    parser, fragments = HTMLParser(), []
    parser.handle_data = fragments.append
    parser.feed(page)
    return " ".join(" ".join(fragments).split())


def test_model_page_is_self_contained_and_escapes_labels(model, render_page):
    page = render_page(model, title=ODD_NAME)
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    text, result = extract_text(page), model.evaluate()
    assert f"test MRR {result.mrr:.3f} {result.mrr_interval[0]:.3f} to {result.mrr_interval[1]:.3f}" in text
    assert all(part in text for part in ("Poincaré disk", "all epochs were run", "initial_curvature: 0.25"))
    assert not any(part in text for part in ("unfinished", "By relation", "filters:", "parts:", "adversarial:"))
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    images = [
        ElementTree.fromstring(base64.b64decode(uri.removeprefix("data:image/svg+xml;base64,"))) for uri in sources
    ]
    assert len(images) == 3  # by degree, learning, projection
    assert "drug 0" in "".join(images[-1].itertext())
    with pytest.raises(TorsorError, match="already exists"):
        render_page(model)


def test_refit_model_page_shows_saved_metrics(model, render_page):
    result = model.evaluate().to_dict()
    format_1_keys = ["mrr", "mrr_error", "hits@1", "hits@3", "hits@10", "mean_rank", "queries", "popularity_mrr"]
    saved = {key: result[key] for key in (*format_1_keys, "protocol", "description", "split", "unseen", "leaked")}
    saved["by_relation"] = [{key: row[key] for key in ("relation", *format_1_keys)} for row in result["by_relation"]]
    metadata = TrainingMetadata(before_refit=BeforeRefit(SUMMARY, {"test": saved}))
    text = extract_text(render_page(model, merge_splits(model.graph), metadata))
    assert f"test MRR {result['mrr']:.3f}" in text
    assert "from before the refit" in text
    options = {"relation": "treats", "tail": "disease 3", "overwrite": True}
    text = extract_text(render_page(model, merge_splits(model.graph), metadata, **options))
    assert f"over heads and tails was {result['mrr']:.3f}" in text


def test_model_page_states_unfinished_run_and_leakage(model, render_page):
    graph = replace(model.graph, test=np.vstack([model.graph.test, model.graph.train[-1:]]))
    metadata = TrainingMetadata(is_finished=False, summary=replace(SUMMARY, stop_reason=None))
    text = extract_text(render_page(model, graph, metadata))
    assert "This training run is unfinished" in text
    assert "None" not in text
    assert "1 test triples (20.0%) are leaked" in text
    assert f"MRR, not leaked {model.evaluate().mrr:.3f}" in text


def test_query_page_matches_predict_and_evaluate(model, render_page):
    page = render_page(model, relation="treats", tail="disease 5", top=20)
    assert "<script" not in page
    text, result = extract_text(page), model.evaluate(side="head")
    positions = [
        text.index(f"{name} 0000")
        for name in model.predict(None, "treats", "disease 5", top=20)["head_name"]
        if len(name) == 6
    ]
    assert positions == sorted(positions)
    assert ODD_NAME in text
    assert f"embedding (this list) {result.mrr:.3f}" in text
    assert f"popularity {result.popularity_mrr:.3f}" in text


def test_report_command_draws_paths(tmp_path, capsys):
    graph = create_family_graph()
    create_untrained_model(replace(graph, test=graph.test[:-1])).save(tmp_path / "model")
    command = "report", tmp_path / "model", "--out", tmp_path / "page.html", "--relation", "2"
    assert "exactly one of a head and a tail" in run_command(capsys, *command)[2]
    assert run_command(capsys, *command, "--head", "477", "--top", 480)[0] == 0
    page = (tmp_path / "page.html").read_text("utf-8")
    paths = [
        re.findall(r'class="([^"]+)">([^<]+)', path)
        for path in re.findall(r'<div class="path">(.*?)</div>', page, re.S)
    ]
    assert [("node", "477"), ("edge", "0"), ("node", "478"), ("edge", "0"), ("node", "479")] in paths


def test_hub_labels_do_not_overlap(monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    names = [f"a rather long name of hub {index}" for index in range(40)]
    charts.draw_projection(
        Projection(np.random.default_rng(0).normal(size=(40, 2)), np.arange(40, 0, -1), [None] * 40, names, False)
    )
    figures[0].draw_without_rendering()
    boxes = [label.get_window_extent() for label in figures[0].axes[0].texts]
    assert len(boxes) > 5
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_disk_projection_preserves_radii(model):
    lengths = np.linalg.norm(np.asarray(model.embedding.weights.entities), axis=1)
    radii = np.linalg.norm(project_entities(model).points, axis=1)
    np.testing.assert_allclose(np.sort(radii), np.sort(np.tanh(0.5 * lengths)), rtol=1e-4)
