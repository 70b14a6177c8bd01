"""The command line: each command parses, calls the API and prints."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError

from torsor.cli.output import log_message, show_library_logs
from torsor.cli.scorer_option import apply_scorer_option
from torsor.errors import TorsorError, TrainingInterrupted

app = App(
    name="torsor",
    help="Find the missing facts of a knowledge graph.",
    help_format="plaintext",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
# name: (import path under torsor.cli, summary). A command's module is imported only when that command is used.
COMMANDS = {
    "train": ("train:train", "Train a model, save it, and evaluate it on held-out triples."),
    "evaluate": ("evaluate:evaluate", "Rank held-out triples, beside the baselines."),
    "predict": ("inference:predict", "Rank the answers for a missing head, relation or tail."),
    "pairs": ("inference:pairs", "Find the best new pairs of a relation."),
    "query": ("inference:query", "Answer a question with several conditions."),
    "score": ("inference:score", "Score each triple of a file."),
    "explain": ("inference:explain", "Show the training paths that support a triple."),
    "similar": ("inference:similar", "List an entity's nearest neighbours."),
    "detect-errors": ("detect_errors:detect_errors", "List the graph's most suspicious triples."),
    "export": ("export:export", "Write a model's vectors, or an index of one relation."),
    "report": ("report:report", "Write an HTML page about a model or one query."),
    "serve": ("serve:serve", "Serve a model's HTTP API and the Explorer."),
    "update": ("update:update", "Train a model on new entities, relations and triples."),
    "inspect": ("data:inspect", "Show what a graph contains and how it was read."),
    "split": ("data:split", "Split a graph into train, valid and test."),
    "tune": ("experiments:tune", "Search for better settings on the validation split."),
    "compare": ("experiments:compare", "Compare models on one split with an equal budget."),
    "reproduce": ("experiments:reproduce", "Regenerate a paper's table and figure."),
}
for name, (import_path, summary) in COMMANDS.items():
    app.command(f"torsor.cli.{import_path}", name=name, help=summary)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv`. A user error prints one line and exits non-zero."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may not cover every label
    try:
        with show_library_logs(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: log_message(f"Warning: {message}")
            arguments = apply_scorer_option(app, sys.argv[1:] if arguments is None else arguments)
            if arguments and arguments[0] in COMMANDS:
                app[arguments[0]].help = None  # a command's own help is its docstring, not its summary
            app(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        _exit_with_message(f"Error: {' '.join(str(error).split())}", 2)
    except BrokenPipeError:
        os._exit(1)
    except (TorsorError, OSError) as error:
        _exit_with_message(f"Error: {error}", 1)
    except TrainingInterrupted as interrupted:
        log_message(str(interrupted))
        sys.exit(128 + interrupted.signal_number)
    except KeyboardInterrupt:
        _exit_with_message("Interrupted.", 128 + signal.SIGINT)


def _is_distributed() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _exit_with_message(message: str, status: int) -> NoReturn:
    log_message(message)
    if _is_distributed():
        # JAX's shutdown barrier would block on the other processes, which are blocked on this one or have exited.
        os._exit(status)
    sys.exit(status)
