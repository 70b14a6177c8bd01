"""The real encoder `all-MiniLM-L6-v2`, which is downloaded on first use."""

import importlib.util
import json
import sys

import polars as pl
import pytest
from text_helpers import create_catalogue_graph, create_vocabulary

import torsor
from torsor.errors import DataError, MissingDependencyError
from torsor.text.encoder import load_encoder
from torsor.text.vectors import EntityVectors, create_entity_vectors

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("sentence_transformers"), reason="needs the text extra")

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def test_new_entities_are_encoded_like_saved_ones(capsys):
    names = ["dog", "violin", "river", "puppy", "dog"]
    descriptions = ["a pet that barks", "a bowed instrument", "flowing water", None, "a pet that barks"]
    vectors = create_entity_vectors(create_vocabulary(names[:3], descriptions[:3]), ENCODER, progress=True)
    assert "100%" in capsys.readouterr().err
    saved = EntityVectors.from_arrays(vectors.to_arrays(), ENCODER)
    values = saved.bind_vocabulary(create_vocabulary(names, descriptions)).values.astype(float)
    assert (values[:3] @ values[3]).argmax() == 0 and values[4] == pytest.approx(values[0], abs=1e-3)


def test_model_needs_the_encoder_only_for_new_entities(tmp_path, monkeypatch):
    graph, options = create_catalogue_graph(), {"model": "DistMult", "dim": 8, "epochs": 1, "progress": False}
    model = torsor.train(graph, text_encoder=ENCODER, out=tmp_path, **options)
    assert model.record["reranking"]["text"] == ["names", "descriptions", f"encoder {ENCODER}"]
    category = graph.vocabulary.entities.row(-1, named=True)
    entities = pl.DataFrame({"id": ["a"], "name": ["new"], "description": [f"a kind of {category['name']}"]})
    assert model.with_extra_facts(entities=entities).predict("a", "is_a", top=1)["tail"].item() == category["label"]
    load_encoder.cache_clear()
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert torsor.load(tmp_path).evaluate().mrr == model.evaluate().mrr > 0.9
    with pytest.raises(MissingDependencyError):
        torsor.load(tmp_path).with_extra_facts(entities=entities).predict("a", "is_a")


def test_code_in_the_encoder_directory_is_not_run(tmp_path):
    marker = tmp_path / "marker"
    (tmp_path / "custom.py").write_text(f"open({str(marker)!r}, 'w').close()\nclass Module: ...\n")
    (tmp_path / "modules.json").write_text(json.dumps([{"idx": 0, "name": "0", "path": "", "type": "custom.Module"}]))
    with pytest.raises(DataError, match="cannot be loaded"):
        load_encoder(str(tmp_path))
    assert not marker.exists()
