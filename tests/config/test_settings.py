"""Validation and composition of settings."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest

from torsor.config.settings import LossConfig, ModelConfig, OptimiserConfig, RuntimeConfig, ScheduleConfig, Settings
from torsor.errors import InvalidArgumentError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "dim must be an integer >= 1 and <= 65536, got 0"),
        ({"dim": 8.0}, "dim must be an integer"),
        ({"dim": "8"}, "dim must be an integer"),
        ({"dim": True}, "dim must be an integer"),
        ({"dim": None}, "dim must be an integer"),
        ({"margin": True}, "margin must be a number"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number > 0"),
        ({"learning_rate": float("inf")}, "learning_rate must be a number > 0"),
        ({"learning_rate": 0}, "learning_rate must be a number > 0"),
        ({"negatives": "some"}, "or 'all', got 'some'"),
        ({"negatives": 0}, "negatives must be an integer >= 1"),
        ({"minutes": -1}, "minutes must be a number > 0"),
        ({"separate": 1}, "separate must be true or false"),
        ({"stages": "types", "stage_order": "a-b"}, "stage_order must be a list of strings"),
        ({"stage_order": ["a"]}, "stage_order requires stages"),
        ({"stage_size": 1}, "stage_size requires stages"),
        ({"table_norm": "frobenius"}, "requires loss='logistic'"),
        ({"corrupt": "both"}, "needs the logistic loss"),
        ({"epoch": 1}, "Unknown setting 'epoch'. Did you mean 'epochs'"),
    ],
)
def test_invalid_value_is_rejected(options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        Settings().with_overrides(options)


def test_values_are_normalised_and_round_trip_through_json():
    settings = Settings(
        model="RotH", dim=np.int64(8), margin=3, n3=np.float32(0.5), negatives="ALL", stages="Types", stage_order=["A"]
    )
    values = settings.model, settings.dim, settings.margin, settings.n3, settings.negatives, settings.stage_order
    assert repr(values) == "('RotH', 8, 3.0, 0.5, 'all', ('A',))"
    assert Settings(**json.loads(json.dumps(settings.to_dict()))) == settings


def test_each_setting_belongs_to_one_configuration():
    configs = ModelConfig, LossConfig, OptimiserConfig, ScheduleConfig, RuntimeConfig
    assert [name for config in configs for name in config().to_dict()] == [f.name for f in dataclasses.fields(Settings)]
    with pytest.raises(InvalidArgumentError, match="needs the logistic loss"):
        LossConfig(corrupt="both")


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_help_does_not_import_pydantic():
    command = [sys.executable, "-X", "importtime", "-m", "torsor", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--learning-rate" in result.stdout
    assert "cyclopts" in result.stderr and "| pydantic" not in " ".join(result.stderr.split())
