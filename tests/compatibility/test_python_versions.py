"""The source uses no syntax later than Python 3.12, which GPU hosts run."""

import ast
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parents[2] / "src"


def test_source_parses_as_python_3_12():
    paths = list(SOURCE_DIRECTORY.rglob("*.py"))
    assert paths
    for path in paths:
        tree = ast.parse(path.read_text("utf-8"), path, feature_version=(3, 12))
        # `feature_version` does not reject the `lazy` keyword.
        assert not any(getattr(node, "is_lazy", False) for node in ast.walk(tree)), path
