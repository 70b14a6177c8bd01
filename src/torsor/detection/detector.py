"""Fits the classifier on hidden folds of the graph, and scores each triple with its fold hidden."""

import logging
from typing import NamedTuple

import numpy as np

from torsor.detection.classifier import Classifier, TrainingSet, fit_classifier
from torsor.detection.comparability import Logits
from torsor.detection.corruptions import CorruptionSampler
from torsor.detection.features import FoldFeatures
from torsor.detection.pool import TriplePool, select_first_per_group
from torsor.errors import DataError
from torsor.graph.adjacency import Adjacency
from torsor.graph.queries import Ids
from torsor.rules.mining import MinedRules, mine_partitioned_rules

logger = logging.getLogger(__name__)

MIN_TRIPLES = 50
_MIN_EXAMPLES, _MAX_EXAMPLES = 500, 40_000  # triples that train the classifier
_MIN_CORRUPTIONS = 4000
_THINNING_ROUNDS, _THINNED_EXAMPLE_SHARE = 4, 0.1
_MINING_EFFORT = 0.1
_BLOCK_TRIPLES = 1 << 16


class Detector(NamedTuple):
    """`logits` has an entry for each row of `pool`, which is NaN if the row was not scored."""

    pool: TriplePool
    adjacency: Adjacency  # with nothing hidden
    rules: MinedRules
    classifier: Classifier
    logits: Logits


def fit_detector(pool: TriplePool, rows: Ids) -> Detector:
    """Score `rows` of `pool`. The result is deterministic.

    Raises:
        DataError: The pool has fewer than `MIN_TRIPLES` triples.
    """
    if len(pool.triples) < MIN_TRIPLES:
        raise DataError(
            f"Detecting errors needs at least {MIN_TRIPLES} triples, but the graph has {len(pool.triples)}."
        )
    rng = np.random.default_rng(0)
    example_rows = _select_examples(pool, rows, rng)
    logger.info("Detecting errors: mining path rules.")
    shares = np.sqrt(np.bincount(pool.triples[example_rows, 1], minlength=pool.n_relations))
    adjacency = pool.build_adjacency(hidden_rows=rows[:0])
    rules = mine_partitioned_rules(adjacency, np.tile(shares, 2), _MINING_EFFORT)

    logger.info("Detecting errors: fitting a classifier on %s triples and their corruptions.", f"{len(example_rows):,}")
    folds = pool.divide_into_folds(np.union1d(rows, example_rows), rng)
    data, data_rows = _collect_examples(pool, rules, folds, example_rows, rng)
    classifier, logits = fit_classifier(data, pool.n_relations), np.full(len(pool.triples), np.nan)
    is_scored = data_rows >= 0
    logits[data_rows[is_scored]] = classifier.compute_logits(data.triples[is_scored], data.values[is_scored])
    del data

    for index, fold in enumerate(folds):
        if len(remaining := fold[np.isnan(logits[fold])]):
            if index % (len(folds) // 4 + 1) == 0:
                logger.info("Detecting errors: scored %d%% of the triples.", 100 * np.isfinite(logits[rows]).mean())
            features = FoldFeatures(pool, rules, fold)
            for block in np.array_split(np.sort(remaining), len(remaining) // _BLOCK_TRIPLES + 1):
                logits[block] = classifier.compute_logits(pool.triples[block], features.compute(pool.triples[block]))
    return Detector(pool, adjacency, rules, classifier, logits)


def _select_examples(pool: TriplePool, rows: Ids, rng: np.random.Generator) -> Ids:
    """Sample `rows` with one limit for all relations, or add other relations' triples if there are too few."""
    if len(rows) < _MIN_EXAMPLES:
        others = rng.permutation(np.delete(np.arange(len(pool.triples)), rows))
        return np.concatenate([rows, others[: _MIN_EXAMPLES - len(rows)]])
    rows, sizes = rng.permutation(rows), np.sort(np.bincount(pool.triples[rows, 1]))
    # The largest limit for which the sum of min(size, limit) over the relations is at most `_MAX_EXAMPLES`.
    limit = ((_MAX_EXAMPLES - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)).max()
    return rows[select_first_per_group(pool.triples[rows, 1], max(limit, 1))]


def _collect_examples(
    pool: TriplePool, rules: MinedRules, folds: list[Ids], example_rows: Ids, rng: np.random.Generator
) -> tuple[TrainingSet, Ids]:
    """Return the examples, and for each the row that it scores, or −1 for a corruption or a thinned entity's triple."""
    sampler, parts, part_rows = CorruptionSampler(pool, rng), [], []
    corruption_ratio = max(_MIN_CORRUPTIONS / len(example_rows), 1)

    def collect(hidden_rows: Ids, rows: Ids, is_thinned: bool) -> None:
        if len(rows):
            corruptions = sampler.sample(rows, int(corruption_ratio * len(rows)), is_thinned)
            triples = np.concatenate([pool.triples[rows], corruptions])
            values = FoldFeatures(pool, rules, hidden_rows).compute(triples)
            parts.append(TrainingSet(triples, values, np.arange(len(triples)) >= len(rows)))
            part_rows.extend([np.where(is_thinned, -1, rows), np.full(len(corruptions), -1)])

    for fold in folds:
        collect(fold, np.intersect1d(fold, example_rows), is_thinned=False)
    for _ in range(_THINNING_ROUNDS):
        max_count = int(_THINNED_EXAMPLE_SHARE * len(example_rows) / _THINNING_ROUNDS)
        hidden_rows, rows = pool.thin_entities(example_rows, max_count, rng)
        if len(hidden_rows) < len(pool.triples):  # the centre of a star graph has every triple
            collect(hidden_rows, rows, is_thinned=True)
    return TrainingSet(*map(np.concatenate, zip(*parts, strict=True))), np.concatenate(part_rows)
