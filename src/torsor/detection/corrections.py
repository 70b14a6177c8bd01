"""Finds the most plausible triple that differs from a suspicious one in its head, its relation or its tail."""

from typing import NamedTuple

import numpy as np

from torsor.detection.comparability import Logits
from torsor.detection.detector import Detector
from torsor.detection.features import BLOCK_QUERIES, FoldFeatures
from torsor.detection.pool import select_first_per_group
from torsor.devices.threads import map_in_threads
from torsor.graph.adjacency import Adjacency
from torsor.graph.arrays import expand_ranges
from torsor.graph.queries import Ids, Triples, add_inverse_triples
from torsor.reranking.candidates import shortlist_entities

MIN_TYPE_SHARE = 0.02  # of a relation's triples; a rarer pair of head and tail types is unusual
_SHORTLIST_LENGTH, _CANDIDATES_PER_LIST = 16, 3


class Corrections(NamedTuple):
    """A triple for each suspect. A logit of infinity means that the suspect has none."""

    triples: Triples
    logits: Logits


class _Proposals(NamedTuple):
    """Candidates in ranked lists, the best of each list first."""

    owners: Ids  # the index of the suspect
    triples: Triples
    list_ids: Ids


def select_corrections(suspect_count: int, owners: Ids, candidates: Triples, logits: Logits) -> Corrections:
    """Return the candidate with the lowest logit for each suspect. `owners` has each candidate's suspect."""
    order = np.argsort(logits, kind="stable")
    best = order[select_first_per_group(owners[order], 1)]
    result = Corrections(np.zeros((suspect_count, 3), np.int32), np.full(suspect_count, np.inf))
    result.triples[owners[best]], result.logits[owners[best]] = candidates[best], logits[best]
    return result


def replace_answers(suspects: Triples, query_indices: Ids, answers: Ids) -> tuple[Ids, Triples]:
    """Return the suspect's index and the triple for each answer to a row of `add_inverse_triples(suspects)`."""
    is_head, owners = np.divmod(query_indices, len(suspects))
    triples = suspects[owners]
    triples[np.arange(len(owners)), np.where(is_head, 0, 2)] = answers
    return owners, triples


def find_replacements(detector: Detector, features: FoldFeatures, suspects: Triples) -> Corrections:
    """Return the least suspicious triple that the graph lacks, among those that the searches propose."""
    proposals = [*_propose_entities(features, suspects), _propose_relations(features.adjacency, suspects)]
    kept_owners, kept_candidates = [], []
    for owners, candidates, list_ids in proposals:
        is_valid = (detector.pool.find_rows(candidates) < 0) & (candidates[:, 0] != candidates[:, 2])
        rows = np.flatnonzero(is_valid & (detector.pool.compute_type_shares(candidates) >= MIN_TYPE_SHARE))
        rows = rows[select_first_per_group(list_ids[rows], _CANDIDATES_PER_LIST)]
        kept_owners.append(owners[rows])
        kept_candidates.append(candidates[rows])
    candidates = np.concatenate(kept_candidates)
    logits = detector.classifier.compute_logits(candidates, features.compute(candidates))
    return select_corrections(len(suspects), np.concatenate(kept_owners), candidates, logits)


def _propose_entities(features: FoldFeatures, suspects: Triples) -> list[_Proposals]:
    """Return each search's best answers to the tail query and to the head query of each suspect."""
    adjacency = features.adjacency
    queries, is_allowed = add_inverse_triples(suspects, adjacency.n_relations), np.ones(adjacency.n_entities, bool)

    def shortlist(start: int) -> list[np.ndarray]:
        block = queries[start : start + BLOCK_QUERIES]
        groups, lengths = adjacency.find_groups(block[:, 0], block[:, 1]), np.full(len(block), _SHORTLIST_LENGTH)
        shortlists = []
        for offsets, entities, values in features.search(block):
            spans, scores = np.stack([offsets[:-1], offsets[:-1], np.diff(offsets)], 1), values[:, 0].copy()
            shortlists.append(shortlist_entities(adjacency, groups, is_allowed, scores, entities, spans, lengths))
        return shortlists

    proposals = []
    for answers in np.concatenate(list(map_in_threads(shortlist, range(0, len(queries), BLOCK_QUERIES))), axis=1):
        query_indices, ranks = np.nonzero(answers >= 0)
        owners, triples = replace_answers(suspects, query_indices, answers[query_indices, ranks])
        proposals.append(_Proposals(owners, triples, query_indices))
    return proposals


def _propose_relations(adjacency: Adjacency, suspects: Triples) -> _Proposals:
    """Return the other relations that both entities have in their roles, most frequent first."""
    heads = suspects[:, 0]
    owners, head_groups = expand_ranges(adjacency.entity_offsets[heads], adjacency.entity_offsets[heads + 1])
    triples = suspects[owners]
    triples[:, 1] = adjacency.group_relations[head_groups]
    tail_groups = adjacency.find_groups(triples[:, 2], adjacency.invert_relations(triples[:, 1]))
    counts = adjacency.get_group_sizes(head_groups) * adjacency.get_group_sizes(tail_groups)
    rows = np.flatnonzero((counts > 0) & (triples[:, 1] < adjacency.n_relations))
    rows = rows[np.argsort(-counts[rows], kind="stable")]
    return _Proposals(owners[rows], triples[rows], owners[rows])
