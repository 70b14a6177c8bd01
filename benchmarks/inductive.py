"""Measures predictions for entities that training did not see.

    python benchmarks/inductive.py grail DIRECTORY
    python benchmarks/inductive.py withheld FULL_MODEL OUTPUT_DIRECTORY

`grail` needs GraIL's splits (https://github.com/kkteru/grail, under `data`). `withheld` needs a model with a reranker.
"""

import tempfile
import time
from pathlib import Path

from cyclopts import App
from measure import torsor as run_command
from withholding import Experiment

from torsor.graph import write_table

app = App(help=__doc__, help_format="plaintext")


@app.command
def grail(directory: Path, names: tuple[str, ...] = ("fb237_v1", "fb237_v2", "WN18RR_v1", "WN18RR_v2")) -> None:
    """Train on each NAME with the default settings, and evaluate on NAME_ind under the inductive protocol."""
    for name in names:
        with tempfile.TemporaryDirectory() as model:
            training = run_command("train", directory / name, "--out", model)
            result = run_command("evaluate", model, "--graph", directory / f"{name}_ind")
        low, high = result["mrr_interval"]
        print(
            f"{name}: MRR {result['mrr']:.4f} ({low:.3f} to {high:.3f}), hits@10 {result['hits@10']:.4f}, "
            f"{result['queries']:,} queries; train {training['wall']:.0f} s, evaluate {result['wall']:.0f} s",
            flush=True,
        )


@app.command
def withheld(full_model: Path, output_directory: Path, split: str = "test") -> None:
    """Train without 5% of the entities of FULL_MODEL, and give their triples as extra facts."""
    experiment = Experiment(full_model, output_directory, split)
    start_time = time.perf_counter()
    view = experiment.reduced_model.with_extra_facts(experiment.additions)
    head, relation = experiment.additions.row(0)[:2]
    view.predict(head, relation)
    experiment.print_result("with extra facts", view, time.perf_counter() - start_time)
    with tempfile.TemporaryDirectory() as directory:
        write_table(experiment.additions, facts := Path(directory, "facts.tsv"))
        query = "--head", head, "--relation", relation, "--out", Path(directory, "answers.tsv")
        result = run_command("predict", output_directory, "--extra-facts", facts, *query)
    print(f"The whole predict command with {len(experiment.additions):,} extra facts: {result['wall']:.1f} s")


if __name__ == "__main__":
    app()
