"""Plants false triples in a graph and measures `detect-errors`: python benchmarks/errors.py DATA --noise NOISE

The splits are pooled, and `--rate` times as many false triples as true ones are planted, all in `--relation` if given.

caged     As CAGED (Zhang et al., 2022): half have one slot of a true triple replaced, and half are wholly random.
uniform   The head and the tail are drawn uniformly from the types of a true triple's head and tail.
typed     The head or the tail of a true triple is replaced by that of another triple of its relation.
reversed  A true triple is reversed.

With `--replace`, each error takes the place of the true triple that it came from, which is its right correction.

Precision is over the top 1% and 5%, as shares of the number of true triples. An error is *found*, and a true triple is
a *false alarm*, if its rank is at most the number of errors. Detection reads no embedding, so none is trained.
"""

import argparse
import json
import time

import numpy as np
import polars as pl
import scipy.stats

import torsor
from torsor.detection.request import DetectErrorsRequest
from torsor.detection.suspects import stream_suspects

ROLES = ["head", "relation", "tail"]
LOW_DEGREE_QUANTILE = 0.1


def corrupt_triple(vocabulary, triples, by_relation, noise, rng):
    """Return a random row of `triples`, and its corruption."""
    source = triples[rng.integers(len(triples))]
    result, sizes = source.copy(), np.array([vocabulary.n_entities, vocabulary.n_relations, vocabulary.n_entities])
    if noise == "caged":
        slots = [rng.integers(3)] if rng.random() < 0.5 else [0, 1, 2]
        result[slots] = rng.integers(sizes[slots])
    elif noise == "uniform":
        types = vocabulary.get_type_ids(source[::2])
        result[::2] = rng.integers(vocabulary.type_starts[types], vocabulary.type_starts[types + 1])
    elif noise == "typed":
        slot, peers = rng.choice([0, 2]), by_relation[source[1]]
        result[slot] = peers[rng.integers(len(peers)), slot]
    else:
        result = source[::-1]
    return tuple(source.tolist()), tuple(result.tolist())


def plant_errors(graph, noise, rate, relation, replace, seed):
    """Return the pooled graph with errors, the errors, their sources, and the number of true triples."""
    pooled, rng = np.unique(np.concatenate(list(graph.splits.values())), axis=0), np.random.default_rng(seed)
    triples = pooled if relation is None else pooled[pooled[:, 1] == graph.vocabulary.find_relation_id(relation)]
    by_relation = {relation_id: triples[triples[:, 1] == relation_id] for relation_id in np.unique(triples[:, 1])}
    known, errors = set(map(tuple, triples.tolist())), {}
    while len(errors) < round(rate * len(triples)):
        source, error = corrupt_triple(graph.vocabulary, triples, by_relation, noise, rng)
        if error not in known:
            errors[error] = source
    planted, sources = np.array(list(errors), np.int32), np.array(list(errors.values()), np.int32)
    if replace:
        removed = set(errors.values())
        pooled = pooled[[tuple(row) not in removed for row in pooled.tolist()]]
    noisy_graph = torsor.Graph(graph.vocabulary, np.unique(np.concatenate([pooled, planted]), axis=0))
    return noisy_graph, planted, sources, len(triples)


def measure_detection(graph, planted, sources, true_count, relation):
    """Rank every triple of `relation`, or of `graph`, and return the metrics."""
    start_seconds, start_cpu_seconds = time.perf_counter(), time.process_time()
    frame = pl.concat(stream_suspects(graph, DetectErrorsRequest(relation=relation, top=len(graph.train))))
    timings = {"seconds": time.perf_counter() - start_seconds, "cpu_seconds": time.process_time() - start_cpu_seconds}
    keys = [*ROLES, "head_type", "tail_type"]
    truth = graph.to_frame(graph.train).with_columns(degree=graph.index.degrees[graph.train[:, ::2]].min(1))
    errors = graph.to_frame(planted).select(*keys, is_error=True)
    errors = errors.hstack(graph.to_frame(sources).select(pl.col(ROLES).name.prefix("source_")))
    for table in (truth.select(*keys, "degree"), errors):
        frame = frame.join(table, keys, "left", nulls_equal=True, maintain_order="left")
    is_error, degrees = frame["is_error"].is_not_null().to_numpy(), frame["degree"].to_numpy()
    scores, found = frame["score"].to_numpy(), frame.filter(is_error & (np.arange(len(frame)) < len(planted)))
    is_low_degree = degrees[~is_error] <= np.quantile(degrees[~is_error], LOW_DEGREE_QUANTILE)
    is_alarm = np.flatnonzero(~is_error) < len(planted)
    is_corrected = pl.all_horizontal(
        pl.col(f"correction_{role}").eq_missing(pl.col(f"source_{role}")) for role in ROLES
    )
    auc = scipy.stats.mannwhitneyu(scores[is_error], scores[~is_error]).statistic / is_error.sum() / (~is_error).sum()
    return {
        "planted": len(planted),
        "auc": auc,
        **{f"precision_{share:.0%}": is_error[: round(share * true_count)].mean() for share in (0.01, 0.05)},
        "false_alarm_rate_low_degree": is_alarm[is_low_degree].mean(),
        "false_alarm_rate_other": is_alarm[~is_low_degree].mean(),
        "corrected_share_of_found_errors": found.select(is_corrected.mean()).item(),
        "reasons_of_found_errors": dict(found["reason"].value_counts(sort=True).iter_rows()),
        **timings,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--noise", choices=["caged", "uniform", "typed", "reversed"], default="caged")
    parser.add_argument("--relation")
    parser.add_argument("--replace", action="store_true")
    parser.add_argument("--rate", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.noise == "caged" and options.relation:
        parser.error("--noise caged replaces relations, so it does not take --relation")
    graph = torsor.load_graph(options.data)
    noisy = plant_errors(graph, options.noise, options.rate, options.relation, options.replace, options.seed)
    print(json.dumps(vars(options) | measure_detection(*noisy, options.relation), indent=2))
