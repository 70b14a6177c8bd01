"""The manual's examples run as written, its other commands parse, and its links resolve."""

import re
import shlex
from pathlib import Path

import pytest
from example_runner import extract_blocks, run_blocks, split_commands, write_stand_in_graph

from torsor.cli import app, scorer_option
from torsor.scoring import SCORERS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What each command prints when it has done its work.
_METRIC = r"\b[01]\.\d{3}"
_ANSWERS = r"\brank\b.*\n\s*\d|\"rank\": 1"
EXPECTED_OUTPUT = {
    "train": rf"(?s){_METRIC}|Saved in",
    "evaluate": rf"(?s)mrr.*{_METRIC}",
    "inspect": r"\d entities|\"entities\": [1-9]",
    "split": r"\d train|\"train\": [1-9]",
    "tune": rf"(?s)(MRR|mrr).*{_METRIC}",
    "compare": rf"(?s)(MRR|mrr).*{_METRIC}",
    "reproduce": rf"(?s)(MRR|mrr).*{_METRIC}",
    **dict.fromkeys(("predict", "pairs", "similar"), _ANSWERS),
}


def list_runnable_blocks(page):
    return [block for block in extract_blocks(page.read_text("utf-8")) if block[0] in ("sh", "python")]


def skip_installation(command):
    """`.ci/run` installs the project and runs the tests."""
    return None if re.match(r"(uv )?pip |pytest\b", command) else command


# The tutorial has a test of its own.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_runnable_blocks(page) and page.stem != "tutorial"], ids=lambda p: p.name
)
def test_examples_run_and_produce_their_outputs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("animals", "wn18rr", "fb15k-237", "codex-s", "umls", "ogbl-biokg"):  # no example downloads
        write_stand_in_graph(Path(name))
    registered = set(SCORERS)
    try:
        outputs = run_blocks(list_runnable_blocks(page), skip_installation)
    finally:
        for name in set(SCORERS) - registered:
            del SCORERS[name]
    for code, stdout in outputs:
        assert not re.search(r"\b(nan|NaN)\b", stdout), code
        assert stdout.strip() or not re.search(r"(?m)^print\(", code), code
        if not re.fullmatch(r"torsor [^|<>]*", code):
            continue
        arguments = shlex.split(code, comments=True)
        if "--out" in arguments:
            path = Path(arguments[arguments.index("--out") + 1])
            assert any(path.iterdir()) if path.is_dir() else path.stat().st_size, code
            if path.is_file():
                continue
        assert re.search(EXPECTED_OUTPUT.get(arguments[1], r"\w"), stdout), f"{code}\n{stdout}"


def test_commands_that_are_not_run_parse(monkeypatch):
    """Commands in `text` blocks are too slow to run, or need the reader's own files."""
    blocks = [code for page in PAGES for kind, code in extract_blocks(page.read_text("utf-8")) if kind == "text"]
    commands = [command.removeprefix("srun ") for block in blocks for command in split_commands(block)]
    torsor_commands = [re.split(r" [|<>] ", command)[0] for command in commands if command.startswith("torsor ")]
    assert torsor_commands
    monkeypatch.setattr(scorer_option, "resolve_scorer", lambda _: None)  # the reader's own module
    for command in torsor_commands:
        arguments = scorer_option.apply_scorer_option(app, shlex.split(command, comments=True)[1:])
        app.parse_args(arguments, exit_on_error=False, print_error=False)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_named_scripts_exist(page):
    scripts = re.findall(r"\b(?:benchmarks|scripts)/[\w/]+\.(?:py|sh)\b", page.read_text("utf-8"))
    assert [script for script in scripts if not (ROOT / script).exists()] == []


def list_anchors(page):
    """Return the anchor that GitHub gives each heading."""
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in re.findall(r"(?m)^#+ (.*)", prose)]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []
