"""Runs the code blocks of a Markdown page in this process, through the public interface only."""

import contextlib
import io
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torsor.cli import main


class ExampleOutput(NamedTuple):
    """A command line or a Python block, and what it wrote to standard output."""

    code: str
    stdout: str


def extract_blocks(markdown: str) -> list[tuple[str, str]]:
    """Return the language and the code of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", markdown, re.DOTALL | re.MULTILINE)


def split_commands(block: str) -> list[str]:
    """Return the commands of a shell block, with continuation lines joined and `&&` lists split."""
    lines = (line.strip() for line in re.split(r"\n| && ", block.replace("\\\n", " ")))
    return [line for line in lines if line and not line.startswith("#")]


def run_cli(arguments: list[str]) -> str:
    """Run a `torsor` command and return its standard output. A non-zero exit raises `SystemExit`."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        main(arguments)
    return stdout.getvalue()


def run_blocks(
    blocks: list[tuple[str, str]], adapt_command: Callable[[str], str | None] = str, namespace: dict | None = None
) -> list[ExampleOutput]:
    """Run `blocks` in order, in the current directory. Python blocks share `namespace`.

    `adapt_command` returns the command to run in place of a shell command, or None to skip it.
    """
    outputs, namespace = [], {"__name__": "example"} if namespace is None else namespace
    for language, code in blocks:
        if language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as stdout:
                exec(code, namespace)
            outputs.append(ExampleOutput(code, stdout.getvalue()))
        else:
            commands = filter(None, map(adapt_command, split_commands(code)))
            outputs += [ExampleOutput(command, _run_command(command)) for command in commands]
    return outputs


def _run_command(command: str) -> str:
    if re.fullmatch(r"torsor [^|<>]*", command):
        return run_cli(shlex.split(command, comments=True)[1:])
    definition = f'torsor() {{ {shlex.quote(sys.executable)} -m torsor "$@"; }}; '
    script = ["bash", "-o", "pipefail", "-c", definition + command]
    return subprocess.run(script, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout


def write_stand_in_graph(directory: Path) -> None:
    """Write a small taxonomy with the labels that the manual uses. A directory overrides a built-in name."""
    families = ["dog", "cat", "horse", "whale", *(f"family-{index}" for index in range(16))]
    triples = [(family, "kind_of", "animal") for family in families]
    for index, family in enumerate(families):
        for number in range(10):
            breed = "poodle" if (family, number) == ("dog", 0) else f"{family}-{number}"
            triples += [(breed, "kind_of", family), (breed, "kind_of", "animal")]
            triples += [(breed, "member_of", f"genus-{index}"), (breed, "has_part", f"part-{(index + number) % 7}")]
    directory.mkdir()
    splits = {"valid": triples[20::13], "test": triples[26::13]}
    splits["train"] = sorted(set(triples).difference(*splits.values()))
    for name, rows in splits.items():
        (directory / f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
