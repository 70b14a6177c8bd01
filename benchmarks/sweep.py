"""Times every command, route and public call on one graph; or every model, or graphs of extreme shapes.

    python benchmarks/sweep.py commands DATA [--model DIRECTORY] [--only TEXT ...]
    python benchmarks/sweep.py models|shapes

`commands` trains the default model on DATA, unless --model gives one that was trained on it. The other rows that train
use one epoch of a small embedding. Batches have up to 1,000 rows. A command is a new process, and its CPU time and peak
memory are its own. The server's requests share one process, and so do the Python calls, so a row reuses what earlier
rows compiled. A failed row shows its error, and makes the exit status 1.

The graphs of `models` and `shapes` are random, so only the times are meaningful. "Estimated" is the cost model's
throughput.
"""

# A child process inherits this one's peak memory, so JAX is not imported before the commands have run.
__lazy_modules__ = ["polars", "torsor.graph", "torsor.report", "torsor.scoring", "torsor.training.cost_model"]

import argparse
import concurrent.futures
import dataclasses
import functools
import itertools
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from measure import timed

import torsor
from torsor.cli import COMMANDS
from torsor.graph import read_triples, write_graph
from torsor.report import write_report
from torsor.scoring import SCORERS
from torsor.training.cost_model import estimate_query_seconds

TRIPLE_COUNT, TEST_COUNT, EPOCH_COUNT = 30_000, 1000, 3
HEADER = "| Run | Negatives | Queries/s | Estimated | Seconds compiling | Seconds to rank 2,000 queries |"
BATCH_ROWS, EXTRA_FACT_COUNT, INFERENCE_GRAPH_TRIPLES = 1000, 10, 10_000
SHORT_RUN_MODEL, SHORT_RUN_SETTINGS = "DistMult", {"dim": 32, "epochs": 1}


def generate_graph(entity_count=8000, relation_count=20, hub_count=0):
    bounds = [entity_count, relation_count, hub_count or entity_count]
    triples = np.random.default_rng(0).integers(bounds, size=(TRIPLE_COUNT + TEST_COUNT, 3))
    return torsor.Graph.from_ids(triples[:TRIPLE_COUNT], test=triples[TRIPLE_COUNT:], n_entities=entity_count)


def time_training(name, graph, **overrides):
    model = torsor.train(graph, epochs=EPOCH_COUNT, check_every=0, rerank=False, progress=False, **overrides)
    settings, epoch_seconds = model.settings, model.record["seconds_per_epoch"]
    negative_count = graph.vocabulary.n_entities if settings.negatives == "all" else settings.negatives
    query_seconds = estimate_query_seconds(
        model.embedding.scorer, negative_count, settings.chunk_size, graph.vocabulary.n_relations
    )
    started = time.perf_counter()
    model.evaluate()
    print(
        f"| {name} | {settings.negatives} | {2 * len(graph.train) / epoch_seconds:,.0f} "
        f"| {settings.devices / query_seconds:,.0f} | {model.record['seconds'] - EPOCH_COUNT * epoch_seconds:.1f} "
        f"| {time.perf_counter() - started:.1f} |",
        flush=True,
    )


def time_models():
    print(HEADER)
    graph = generate_graph()
    for name in SCORERS:
        time_training(name, graph, model=name, dim=64)


def time_shapes():
    print(HEADER)
    for model in ("ComplEx", "RotationH"):
        time_training(f"{model}, 5,000 relations", generate_graph(relation_count=5000), model=model, dim=64)
        time_training(f"{model}, five hubs", generate_graph(hub_count=5), model=model, dim=64)
        for dim in (8, 2000):
            time_training(f"{model} at {dim}", generate_graph(), model=model, dim=dim)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """One training triple, and the other arguments that are derived from the model's graph."""

    head: str
    relation: str
    tail: str
    pattern: str
    new_head: str
    extra_facts: list[dict[str, str]]
    triples_path: Path
    queries_path: Path
    extra_facts_path: Path
    graph_path: Path


def write_inputs(model_path, directory):
    """Write the input tables to `directory`. `new_head` occurs in the extra facts and in the inference graph."""
    graph, rng = torsor.load(model_path).graph, np.random.default_rng(0)
    columns = "head", "relation", "tail", *(("head_type", "tail_type") if graph.vocabulary.typed else ())
    sample = graph.to_frame(graph.train[rng.permutation(len(graph.train))[:INFERENCE_GRAPH_TRIPLES]]).select(columns)
    triples = graph.to_frame(graph.test[:BATCH_ROWS]).select(columns) if len(graph.test) else sample[:BATCH_ROWS]
    row = sample.row(0, named=True)
    head, tail = (f"{row[f'{role}_type']}:{row[role]}" if len(columns) > 3 else row[role] for role in ("head", "tail"))
    extra_facts = sample[:EXTRA_FACT_COUNT].with_columns(head="unseen-" + pl.col("head"))
    tables = {
        "triples_path": triples,
        "queries_path": triples.select("head", "relation", tail=pl.lit("?")),
        "extra_facts_path": extra_facts,
        "graph_path": sample.with_columns(head="unseen-" + pl.col("head"), tail="unseen-" + pl.col("tail")),
    }
    paths = {name: directory / f"{name.removesuffix('_path')}.parquet" for name in tables}
    for name, table in tables.items():
        table.write_parquet(paths[name])
    quoted_head, quoted_relation = (json.dumps(text, ensure_ascii=False) for text in (head, row["relation"]))
    pattern = f"?other {quoted_relation} ?tail . {quoted_head} {quoted_relation} ?tail"
    return Inputs(head, row["relation"], tail, pattern, extra_facts["head"][0], extra_facts.to_dicts(), **paths)


class TimingTable:
    """Times the rows whose names contain one of `filters`, or all rows, and prints each when it is measured."""

    def __init__(self, filters):
        self.filters, self.has_failed = filters, False
        print("| Work | Seconds | CPU seconds | Seconds when repeated | Peak GB |\n|---|---|---|---|---|", flush=True)

    def is_selected(self, name):
        return not self.filters or any(text in name for text in self.filters)

    def print_row(self, name, *values):
        print(f"| {name} | {' | '.join('' if value is None else f'{value:.2f}' for value in values)} |", flush=True)

    def print_failure(self, name, error):
        self.has_failed = True
        print(f"| {name} | Failed: {(str(error) or repr(error)).strip().splitlines()[-1]} | | | |", flush=True)

    def time_command(self, name, arguments):
        start_cpu_seconds = get_child_cpu_seconds()
        try:
            _, seconds, peak_gigabytes = timed([sys.executable, "-m", "torsor", *arguments])
        except SystemExit as error:
            self.print_failure(name, error)
        else:
            self.print_row(name, seconds, get_child_cpu_seconds() - start_cpu_seconds, None, peak_gigabytes)

    def time_call(self, name, call, process, is_repeated=True):
        """Time `call`, whose work is done in `process`."""
        try:
            start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds(process)
            call()
            end_time, cpu_seconds = time.perf_counter(), get_cpu_seconds(process) - start_cpu_seconds
            if is_repeated:
                call()
        except (torsor.TorsorError, OSError) as error:
            self.print_failure(name, error)
        else:
            repeat_seconds = time.perf_counter() - end_time if is_repeated else None
            self.print_row(name, end_time - start_time, cpu_seconds, repeat_seconds, None)


def get_child_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def get_cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def time_commands(table, data, model, inputs, create_path):
    query, new_query = (["--head", head, "--relation", inputs.relation] for head in (inputs.head, inputs.new_head))
    short_run = [f"--{name}={value}" for name, value in SHORT_RUN_SETTINGS.items()]
    commands = {
        "--help": [],
        "inspect": [data],
        "split": [data, "--fractions", "90,5,5", "--out", create_path()],
        "train, one epoch": [data, "--model", SHORT_RUN_MODEL, *short_run, "--out", create_path()],
        "evaluate": [model],
        "evaluate --embedding-only": [model, "--embedding-only"],
        "predict": [model, *query],
        "predict --embedding-only": [model, *query, "--embedding-only"],
        "predict --probability --reasons": [model, *query, "--probability", "--reasons"],
        "predict --queries": [model, "--queries", inputs.queries_path, "--out", create_path(".csv")],
        "predict --extra-facts": [model, *new_query, "--extra-facts", inputs.extra_facts_path],
        "predict --graph": [model, *new_query, "--graph", inputs.graph_path],
        "pairs": [model, inputs.relation],
        "pairs --embedding-only": [model, inputs.relation, "--embedding-only"],
        "score": [model, inputs.triples_path],
        "explain": [model, inputs.head, inputs.relation, inputs.tail],
        "similar": [model, inputs.head],
        "query": [model, inputs.pattern],
        "detect-errors": [model],
        "detect-errors --relation": [model, "--relation", inputs.relation],
        "update": [model, inputs.extra_facts_path, "--out", create_path()],
        "export": [model, "--out", create_path()],
        "export --index": [model, "--index", inputs.relation, "--out", create_path()],
        "report": [model, "--out", create_path(".html")],
        "report --relation": [model, *query, "--out", create_path(".html")],
        "compare, one run": [data, "--models", SHORT_RUN_MODEL, "--seeds", 1, *short_run, "--out", create_path()],
        "tune, two trials": [data, "--model", SHORT_RUN_MODEL, "--trials", 2, *short_run, "--out", create_path()],
        "reproduce --dry-run": ["rotation-h", data, "--dry-run", "--out", create_path()],
    }
    command_names = {name: re.split("[ ,]", name)[0] for name in commands}
    validate_coverage(COMMANDS, {"serve", *command_names.values()})
    for name, arguments in commands.items():
        if table.is_selected(f"torsor {name}"):
            table.time_command(f"torsor {name}", [command_names[name], *arguments])


def validate_coverage(public_names, timed_names):
    if missing := set(public_names) - timed_names:
        sys.exit(f"sweep.py has no row for {', '.join(sorted(missing))}.")


def send_request(address, name, parameters):
    method, path = re.split("[ ,]", name)[:2]
    query = f"?{urllib.parse.urlencode(parameters)}" if method == "GET" else ""
    body = None if method == "GET" else json.dumps(parameters).encode()
    request = urllib.request.Request(address + path + query, body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        response.read()


def time_server(table, model, inputs):
    query = {"head": inputs.head, "relation": inputs.relation}
    triple, new_query = query | {"tail": inputs.tail}, query | {"head": inputs.new_head}
    requests = {
        "GET /model": {},
        "GET /entities": {"search": inputs.head},
        "GET /entity": {"entity": inputs.head},
        "GET /accuracy": {"relation": inputs.relation, "side": "tail"},
        "POST /predict": query,
        "POST /predict, with reasons": query | {"probability": True, "reasons": True},
        "POST /score": {"triples": [triple]},
        "POST /explain": triple,
        "POST /evidence": triple,
        "POST /similar": {"entity": inputs.head},
        "POST /query": {"pattern": inputs.pattern},
        "POST /predict, with one extra fact": new_query | {"extra_facts": inputs.extra_facts[:1]},
        "POST /predict, with other extra facts": new_query | {"extra_facts": inputs.extra_facts},
        "POST /detect-errors": {"relation": inputs.relation},
    }
    requests = {name: value for name, value in requests.items() if table.is_selected(f"torsor serve: {name}")}
    if not requests:
        return
    command, start_time = [sys.executable, "-m", "torsor", "serve", model, "--port", "0"], time.perf_counter()
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = ""
            for line in server.stderr:
                if match := re.search(r"http://127\.0\.0\.1:\d+", line):
                    break
            else:
                table.print_failure("torsor serve: start", line)
                return
            seconds, gigabytes = time.perf_counter() - start_time, server.memory_info().rss / 1e9
            table.print_row("torsor serve: start", seconds, get_cpu_seconds(server), None, gigabytes)
            for name, parameters in requests.items():
                call = functools.partial(send_request, match[0], name, parameters)
                table.time_call(f"torsor serve: {name}", call, server)
        finally:
            if server.poll() is None:
                server.terminate()


def time_api(table, data, model_path, inputs, create_path):
    get_model, get_graph = (
        functools.cache(lambda: torsor.load(model_path)),
        functools.cache(lambda: torsor.load_graph(data)),
    )
    query, new_query = (inputs.head, inputs.relation), (inputs.new_head, inputs.relation)
    short_run = SHORT_RUN_SETTINGS | {"model": SHORT_RUN_MODEL}
    repeated_calls = {
        "torsor.load_graph": lambda: torsor.load_graph(data),
        "torsor.audit": lambda: torsor.audit(get_graph()),
        "torsor.split_graph": lambda: torsor.split_graph(get_graph()),
        "torsor.graph.read_triples": lambda: read_triples(inputs.triples_path),
        "torsor.graph.write_graph": lambda: write_graph(get_graph(), create_path()),
        "torsor.load": lambda: torsor.load(model_path),
        "Model.predict": lambda: get_model().predict(*query),
        "Model.predict, with reasons": lambda: get_model().predict(*query, probability=True, reasons=True),
        "Model.stream": lambda: list(get_model().stream(inputs.queries_path)),
        "Model.score": lambda: get_model().score(inputs.triples_path),
        "Model.explain": lambda: get_model().explain(*query, inputs.tail),
        "Model.similar": lambda: get_model().similar(inputs.head),
        "Model.query": lambda: get_model().query(inputs.pattern),
        "Model.examples": lambda: get_model().examples(),
        "Model.with_extra_facts": lambda: get_model().with_extra_facts(inputs.extra_facts_path).predict(*new_query),
        "Model.with_graph": lambda: get_model().with_graph(inputs.graph_path).predict(*new_query),
        "Model.export": lambda: get_model().export(create_path()),
        "Model.export_index": lambda: get_model().export_index(create_path(), inputs.relation),
        "Model.save": lambda: get_model().save(create_path()),
    }
    single_calls = {
        "Model.pairs": lambda: get_model().pairs(inputs.relation),
        "Model.evaluate": lambda: get_model().evaluate(),
        "Model.detect_errors": lambda: get_model().detect_errors(inputs.relation),
        "torsor.report.write_report": lambda: write_report(get_model(), create_path(".html")),
        "torsor.update": lambda: torsor.update(get_model(), inputs.extra_facts_path, progress=False),
        "torsor.train, one epoch": lambda: torsor.train(get_graph(), progress=False, **short_run),
        "torsor.compare, one run": lambda: torsor.compare(
            get_graph(), [SHORT_RUN_MODEL], seeds=1, **SHORT_RUN_SETTINGS
        ),
        "torsor.tune, two trials": lambda: torsor.tune(get_graph(), create_path(), trials=2, **short_run),
    }
    calls = repeated_calls | single_calls
    for name, call in calls.items():
        if table.is_selected(name):
            table.time_call(name, call, psutil.Process(), is_repeated=name in repeated_calls)
    public_names = [f"torsor.{name}" for name in torsor.__all__ if name[0].islower()]
    public_names += [f"Model.{name}" for name, item in vars(torsor.Model).items() if callable(item) and name[0] != "_"]
    validate_coverage(public_names, {name.partition(",")[0] for name in calls})


def time_interfaces(data, model, filters):
    """Print the table of `commands`, and return whether a row failed."""
    table, numbers = TimingTable(filters), itertools.count()
    with tempfile.TemporaryDirectory() as directory:

        def create_path(suffix=""):
            return Path(directory, f"output-{next(numbers)}{suffix}")

        if model is None:
            model = create_path()
            table.time_command("torsor train", ["train", data, "--out", model])
        if not table.has_failed:
            with concurrent.futures.ProcessPoolExecutor(1) as executor:
                inputs = executor.submit(write_inputs, model, Path(directory)).result()
            time_commands(table, data, model, inputs, create_path)
            time_server(table, model, inputs)
            time_api(table, data, model, inputs, create_path)
    return table.has_failed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    sweeps = parser.add_subparsers(dest="sweep", required=True)
    commands = sweeps.add_parser("commands")
    commands.add_argument("data")
    commands.add_argument("--model", type=Path, help="a model that was trained on DATA")
    commands.add_argument("--only", nargs="+", default=[], help="time the rows whose names contain one of these")
    sweeps.add_parser("models").set_defaults(run=time_models)
    sweeps.add_parser("shapes").set_defaults(run=time_shapes)
    arguments = parser.parse_args()
    if arguments.sweep == "commands":
        sys.exit(time_interfaces(arguments.data, arguments.model, arguments.only))
    arguments.run()


if __name__ == "__main__":
    main()
