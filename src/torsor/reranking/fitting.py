"""Fits a reranker: rules and structural networks on the training split, then joint networks on validation."""

import dataclasses
import functools
import logging
import time
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from torsor.devices.threads import map_in_threads
from torsor.embeddings.model import EmbeddingModel
from torsor.errors import DataError
from torsor.graph import Graph
from torsor.graph.adjacency import build_adjacency
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids, Triples, add_inverse_triples, find_distinct_queries
from torsor.reranking.extraction import (
    EMBEDDING_COLUMNS,
    FeatureBlock,
    FeatureExtractor,
    list_columns,
    partition_queries,
)
from torsor.reranking.features.degrees import DegreeModel, get_degree_model
from torsor.reranking.features.text import TextFeatures
from torsor.reranking.features.text_fitting import fit_relation_maps, select_fold_features
from torsor.reranking.folds import Fold, generate_folds
from torsor.reranking.network import (
    OUTPUT_PARAMETERS,
    RELATION_PARAMETERS,
    Network,
    Scaler,
    fit_scaler,
    initialise_network,
    stack_networks,
)
from torsor.reranking.optimisation import Examples, concatenate_examples, sample_examples, train_network
from torsor.reranking.relations import RelationTable, create_relation_table
from torsor.reranking.reranker import Reranker, extract_features
from torsor.reranking.shortlists import build_shortlists
from torsor.reranking.state import FOLD_COUNT, RerankerState, assign_folds
from torsor.reranking.validation import CrossValidation, select_validation_triples
from torsor.rules.mining import MinedRules, mine_partitioned_rules

logger = logging.getLogger(__name__)

MIN_VALID_TRIPLES = 50
# An effort of 1 is planned for this many training triples, and takes about this long on two cores.
_FULL_EFFORT_TRIPLES, _FULL_EFFORT_SECONDS = 80_000, 150
_TEXT_COST = 2.5  # of a fit without text followed by one with it, relative to the first
_MIN_EFFORT, _MIN_DEFAULT_EFFORT, _MAX_EFFORT = 0.05, 0.4, 3.0
_FOLD_TRIPLES, _MIN_FOLD_TRIPLES = 32_000, 7000
_VALID_QUERIES, _MEASURED_QUERIES = 24_000, 6000
_TRAIN_SHARE, _TARGET_SHARE = 0.1, 10.0  # weights beside the validation split's, in dividing the work among relations
_SLOT_MULTIPLE = 32
_SCALER_ROWS = 30_000
_STRUCTURAL_NETWORK_COUNT, _STRUCTURAL_EPOCH_RANGE, _STRUCTURAL_RATE = 2, (6, 10), 5e-3
_SUFFICIENT_RELATION_SIZE = 500  # in triples; the parameters of a smaller relation memorise its entities
_JOINT_EPOCHS, _MIN_JOINT_EXAMPLES = 6, 6000
# The few linear weights of the embedding features learn fast. The others overfit unless the validation split is large.
_LINEAR_RATE, _MAX_JOINT_RATE, _FULL_RATE_QUERIES = 0.02, 1e-3, 3000
_INITIAL_STRUCTURAL_WEIGHT, _INITIAL_RANK_WEIGHT = 0.85, -0.2


def fit_reranker(
    embedding: EmbeddingModel,
    *,
    target_relations: Sequence[int] = (),
    seconds: float | None = None,
    excluded_families: Sequence[str] = (),
    text: TextFeatures | None = None,
) -> Reranker:
    """Fit a reranker over `embedding`. The test split is not read.

    Args:
        embedding: The trained embedding, with its graph.
        target_relations: The ids of relations that get most of the work.
        seconds: The time to plan for, on two cores. By default it grows with the graph, up to about two minutes.
        excluded_families: Feature families whose columns the networks must ignore, for an ablation.
        text: The result of `create_text_features`. A second reranker is fitted with it, and is returned only if its
            cross-validated MRR is the higher. The two fits share `seconds`.

    Raises:
        DataError: The validation split has fewer than `MIN_VALID_TRIPLES` triples that train lacks, or no candidate.
    """
    graph, start_time = embedding.graph, time.perf_counter()
    valid = select_validation_triples(graph, MIN_VALID_TRIPLES, "Fitting a reranker")
    effort = _plan_effort(len(graph.train), seconds, text is not None)
    shares = _divide_work(graph, valid, target_relations)
    logger.info("Fitting the reranker: mining path rules.")
    rules = mine_partitioned_rules(graph.index.adjacency, np.tile(np.sqrt(shares), 2), effort)

    query_count = _VALID_QUERIES if seconds is None else int(_VALID_QUERIES * min(effort, 1))
    fit = functools.partial(_fit_networks, embedding, valid, rules, shares, effort, query_count, excluded_families)
    reranker = fit(None)
    if text:
        logger.info("Fitting a second reranker with %s.", ", ".join(text.sources))
        with_text = fit(text)
        mrrs = with_text.validation.mrr, reranker.validation.mrr
        reranker = with_text if mrrs[0] > mrrs[1] else reranker
        outcome = "is used" if reranker is with_text else "is not used"
        logger.info("Text %s: the cross-validated MRR is %.4f with it and %.4f without.", outcome, *mrrs)
    logger.info("Fitted the reranker in %.0f s.", time.perf_counter() - start_time)
    return reranker


def _plan_effort(triple_count: int, seconds: float | None, has_text: bool) -> float:
    if seconds is None:
        return float(np.clip(triple_count / _FULL_EFFORT_TRIPLES, _MIN_DEFAULT_EFFORT, 1))
    return float(np.clip(seconds / _FULL_EFFORT_SECONDS / (_TEXT_COST if has_text else 1), _MIN_EFFORT, _MAX_EFFORT))


def _fit_networks(
    embedding: EmbeddingModel,
    valid: Triples,
    rules: MinedRules,
    shares: np.ndarray,
    effort: float,
    query_count: int,
    excluded_families: Sequence[str],
    text: TextFeatures | None,
) -> Reranker:
    graph, columns = embedding.graph, list_columns(text)
    relations = create_relation_table(shares, graph.index.relation_counts)
    list_folds = functools.partial(
        generate_folds,
        graph.train,
        valid,
        graph.vocabulary.n_entities,
        shares,
        max(int(effort * _FOLD_TRIPLES), _MIN_FOLD_TRIPLES),
    )
    if text and text.vectors:
        logger.info("Fitting the reranker: training relation maps over the entity vectors.")
        text = fit_relation_maps(text, graph.train, [fold.hidden for fold in list_folds()], relations.slots, effort)

    logger.info("Fitting the reranker: computing features for validation and for folds of the training split.")
    extractor = FeatureExtractor(get_degree_model(graph), rules.table, relations, embedding, text=text)
    valid_rows = add_inverse_triples(valid, graph.vocabulary.n_relations)
    queries = np.random.default_rng(0).permutation(find_distinct_queries(valid_rows)[0])[:query_count]
    partitions = partition_queries(graph.index.type_constraints, queries)
    extracted = list(map_in_threads(lambda p: extract_features(extractor, embedding, queries[p[0]], p[1]), partitions))
    scaler, slots = _fit_scaler([block for block, _ in extracted], columns, excluded_families), relations.slots
    in_valid = FilterIndex([valid], graph.vocabulary)
    fold_examples = _collect_fold_examples(graph, list_folds(), rules, scaler, relations, text)

    logger.info("Fitting the reranker: training on %s queries.", f"{len(fold_examples.slots) + len(queries):,}")
    structural = _train_structural_networks(fold_examples, slots, len(graph.train) / graph.vocabulary.n_relations)
    del fold_examples
    examples = concatenate_examples([_create_examples(block, in_valid, scaler, slots) for block, _ in extracted])
    joint = _train_joint_networks(structural, examples, columns)
    unmeasured = CrossValidation(np.nan, np.nan, 0)
    networks = stack_networks(structural), stack_networks(joint)
    state = RerankerState(rules.table, scaler, relations, *networks, unmeasured, text)

    cross_validated = Reranker(embedding, state, extractor, out_of_fold=True)

    def cache_shortlists(block: FeatureBlock, embedding_range: np.ndarray) -> None:
        scores = state.compute_scores(block.candidates, block.values, out_of_fold=True)
        cross_validated.cache.put(block.candidates.queries, build_shortlists(block.candidates, scores, embedding_range))

    list(map_in_threads(lambda pair: cache_shortlists(*pair), extracted))
    is_fitted = np.array([shortlist is not None for shortlist in cross_validated.cache.get(valid_rows)])
    validation = _cross_validate(cross_validated, valid, valid_rows[is_fitted])
    reranker = Reranker(embedding, dataclasses.replace(state, validation=validation), extractor)
    reranker.cross_validated.cache = cross_validated.cache
    return reranker


def _divide_work(graph: Graph, valid: Triples, target_relations: Sequence[int]) -> Float[np.ndarray, " relations"]:
    """Return each relation's share of the work, which follows the validation split."""
    counts = graph.index.relation_counts
    shares = np.bincount(valid[:, 1], minlength=len(counts)) / len(valid) + _TRAIN_SHARE * counts / counts.sum()
    shares[list(target_relations)] *= _TARGET_SHARE
    return shares / shares.sum()


def _fit_scaler(blocks: Sequence[FeatureBlock], columns: Sequence[str], excluded_families: Sequence[str]) -> Scaler:
    row_count = sum(len(block.values) for block in blocks)
    if not row_count:
        raise DataError("Fitting a reranker needs candidates, but every answer to the validation queries is known.")
    scaler = fit_scaler(np.vstack([block.values[:: row_count // _SCALER_ROWS + 1] for block in blocks]))
    scaler.deviations[[column.partition("/")[0] in excluded_families for column in columns]] = np.inf
    return scaler


def _create_examples(block: FeatureBlock, answers: FilterIndex, scaler: Scaler, slots: Ids) -> Examples:
    candidates = block.candidates
    labels = answers.contains(np.column_stack([candidates.queries[candidates.owners], candidates.entities]))
    inputs, queries = scaler.transform(block.values), candidates.queries
    return sample_examples(candidates, inputs, labels, slots[queries[:, 1]], assign_folds(queries))


def _collect_fold_examples(
    graph: Graph,
    folds: Iterable[Fold],
    rules: MinedRules,
    scaler: Scaler,
    relations: RelationTable,
    text: TextFeatures | None,
) -> Examples:
    """Query each hidden fold of the training split on the rest, with rule confidences from other entities' queries."""
    vocabulary, slots = graph.vocabulary, relations.slots

    def collect(index: int, visible: Triples, hidden: Triples) -> list[Examples]:
        degree_model = DegreeModel(build_adjacency(visible, vocabulary.n_entities, vocabulary.n_relations))
        fold_text = select_fold_features(text, index) if text else None
        extractor = FeatureExtractor(degree_model, rules.table, relations, None, rules.held_out_confidences, fold_text)
        queries = find_distinct_queries(add_inverse_triples(hidden, vocabulary.n_relations))[0]
        answers, partitions = (
            FilterIndex([hidden], vocabulary),
            partition_queries(graph.index.type_constraints, queries),
        )
        return list(
            map_in_threads(
                lambda p: _create_examples(extractor.extract(queries[p[0]], p[1]), answers, scaler, slots), partitions
            )
        )

    if not (parts := [part for index, fold in enumerate(folds) for part in collect(index, *fold)]):
        raise DataError(f"Fitting a reranker needs more than {len(graph.train)} training triples.")
    return concatenate_examples(parts)


def _train_structural_networks(examples: Examples, slots: Ids, mean_relation_size: float) -> list[Network]:
    """With small relations, train for fewer epochs and keep the relations' own parameters near zero."""
    size_ratio = min(mean_relation_size / _SUFFICIENT_RELATION_SIZE, 1)
    epoch_count = float(np.interp(size_ratio, (0, 1), _STRUCTURAL_EPOCH_RANGE))
    relation_rates = dict.fromkeys(RELATION_PARAMETERS, _STRUCTURAL_RATE * size_ratio**2)
    slot_count = (int(slots.max()) // _SLOT_MULTIPLE + 1) * _SLOT_MULTIPLE
    column_count = examples.inputs.shape[-1]

    def train(seed: int) -> Network:
        network = initialise_network(column_count, column_count - len(EMBEDDING_COLUMNS), slot_count, seed)
        rates = dict.fromkeys(network, _STRUCTURAL_RATE) | relation_rates
        return train_network(network, examples, np.arange(len(examples.slots)), epoch_count, rates, seed)

    return list(map_in_threads(train, range(_STRUCTURAL_NETWORK_COUNT)))


def _train_joint_networks(structural: Sequence[Network], examples: Examples, columns: Sequence[str]) -> list[Network]:
    """Start from a blend of a structural network with the embedding's rank, and leave out one fold for each."""
    query_count = max(len(examples.slots), 1)
    rate = _MAX_JOINT_RATE * min(query_count / _FULL_RATE_QUERIES, 1)
    linear_rate = _LINEAR_RATE * min(4 * query_count / _FULL_RATE_QUERIES, 1)
    linear_rates = np.where(np.isin(columns, EMBEDDING_COLUMNS)[:, None], linear_rate, rate)
    rank_column = columns.index("embedding/rank")
    linear_rates[rank_column] = _LINEAR_RATE  # even the smallest validation split can weigh the embedding as a whole
    rates = dict.fromkeys(structural[0], rate) | {"linear": linear_rates}
    epoch_count = max(_JOINT_EPOCHS, _MIN_JOINT_EXAMPLES / query_count)

    def train(fold: int) -> Network:
        network = dict(structural[fold % len(structural)])
        network |= {name: _INITIAL_STRUCTURAL_WEIGHT * network[name] for name in OUTPUT_PARAMETERS}
        network["linear"][rank_column] = _INITIAL_RANK_WEIGHT
        return train_network(network, examples, np.flatnonzero(examples.folds != fold), epoch_count, rates, fold)

    return list(map_in_threads(train, range(FOLD_COUNT)))


def _cross_validate(reranker: Reranker, valid: Triples, queries: Triples) -> CrossValidation:
    graph, queries = reranker.embedding.graph, np.random.default_rng(0).permutation(queries)[:_MEASURED_QUERIES]
    groups = list(graph.index.type_constraints.group_queries(queries))
    known = FilterIndex([graph.train, valid], graph.vocabulary, queries)
    mrr, embedding_mrr = (
        float(np.mean(1 / ranker.compute_ranks(queries, groups, known))) for ranker in (reranker, reranker.embedding)
    )
    return CrossValidation(mrr, embedding_mrr, len(queries))
