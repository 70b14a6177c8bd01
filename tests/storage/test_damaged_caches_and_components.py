"""A truncated compilation cache entry is replaced, and an inconsistent component is rejected."""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import torsor
from torsor.calibration.model import Calibration
from torsor.devices import runtime
from torsor.errors import ModelFormatError
from torsor.reranking.state import RerankerState


def test_compilation_cache_entry_without_an_access_time_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("TORSOR_CACHE", str(tmp_path))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    (tmp_path / "compiled").mkdir()
    for name in ("complete-cache", "complete-atime", "truncated-cache"):
        (tmp_path / "compiled" / name).touch()
    runtime._enable_compilation_cache()
    assert {path.name for path in (tmp_path / "compiled").iterdir()} == {"complete-cache", "complete-atime"}


@pytest.mark.parametrize("name", ["reranker", "reranker_calibration"])
def test_missing_or_reshaped_array_is_rejected(name):
    model = torsor.load(Path(__file__).parent / "fixtures" / "format-2" / "reranked")
    component, vocabulary = model.state.components[name], model.graph.vocabulary

    def decode_arrays(arrays):
        changed = replace(component, arrays=arrays)
        return (
            RerankerState.from_component(changed, vocabulary)
            if name == "reranker"
            else Calibration.from_component(changed)
        )

    decode_arrays(component.arrays)
    for key, array in component.arrays.items():
        others = {other: value for other, value in component.arrays.items() if other != key}
        for change in ({}, {key: array[None]}, {key: np.full(array.shape, np.nan)}):
            with pytest.raises(ModelFormatError):
                decode_arrays(others | change)
