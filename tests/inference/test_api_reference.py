import inspect
import re
from pathlib import Path

import torsor
from torsor import errors

REFERENCE = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")


def test_api_reference_lists_every_public_name():
    members = [f"Model.{name}" for name in vars(torsor.Model) if not name.startswith("_")]
    exceptions = [
        error.__name__ for error in errors.TorsorError.__subclasses__() if error.__module__ == errors.__name__
    ]
    listed = set(re.findall(r"`(?:torsor\.)?([\w.]+)", REFERENCE))
    assert {*torsor.__all__, *members, *exceptions} - listed == set()


def test_api_reference_signatures_list_every_parameter():
    signatures = re.findall(r"`(Model\.)?(\w+)\(([^`.]*\*[^`.]*)\)`", REFERENCE)
    assert signatures
    for owner, name, text in signatures:
        parameters = inspect.signature(getattr(torsor.Model if owner else torsor, name)).parameters.values()
        expected = {item.name for item in parameters if item.kind is not item.VAR_KEYWORD} - {"self"}
        assert expected - set(re.findall(r"\w+", text)) == set(), name
