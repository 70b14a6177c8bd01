"""The best pairs of a whole relation."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import Ids
from torsor.inference.answers import (
    BLOCK_ROWS,
    Answers,
    concatenate_answers,
    group_candidates,
    log_score_meaning,
    select_top_answers,
)
from torsor.inference.filters import filter_pair_entities
from torsor.inference.labels import OPEN_SLOT, get_role_types, resolve_candidates
from torsor.inference.popularity import flag_popular_answers
from torsor.inference.prediction import build_prediction_frame, require_comparable_scores
from torsor.inference.requests import PairsRequest
from torsor.inference.selection import RankerSelector, SelectedRanker

logger = logging.getLogger(__name__)

_BLOCK_PAIRS = 1 << 26
_FIRST_DEPTH = 7  # answers for each head in the first pass
_DEPTH_GROWTH = 16
_MAX_RERANKED_HEADS = 5000
_ANNOUNCED_SECONDS = 5


def find_best_pairs(selector: RankerSelector, request: PairsRequest) -> pl.DataFrame:
    """Return the best `request.top` pairs: by probability if that is requested or they are reranked, else by score.

    `request.announce` receives the size of the search before it starts, and the remaining time of a long one. By
    default these messages are logged.
    """
    embedding, graph, vocabulary = selector.embedding, selector.embedding.graph, selector.embedding.vocabulary
    relation, announce = vocabulary.find_relation_id(request.relation), request.announce or logger.info
    heads = resolve_candidates(vocabulary, request.heads, get_role_types(embedding, relation, "head"))
    tails = resolve_candidates(vocabulary, request.tails, get_role_types(embedding, relation, "tail"))
    heads, tails = filter_pair_entities(vocabulary, heads, tails, request.where)
    selected = selector.select_ranker(request)
    request = require_comparable_scores(selected, request)
    log_score_meaning(selected, request)
    announce(f"Scoring up to {len(heads) * len(tails):,} pairs: {len(heads):,} heads, {len(tails):,} tails.")
    splits = (triples[triples[:, 1] == relation] for triples in graph.splits.values())
    known = None if request.include_known else FilterIndex(splits, vocabulary)
    search = _PairSearch(selected, request, relation, tails, known, announce)
    if selected.reranker is not None and len(heads) > (head_limit := max(_MAX_RERANKED_HEADS, request.top)):
        announce(f"Reranking only the {head_limit:,} heads whose best pair is most probable under the embedding.")
        best_of_heads = replace(search, selected=selected.remove_reranker()).scan_heads(heads, 1, head_limit)
        heads = np.sort(best_of_heads.queries[:, 0])
    answers = search.find_pairs(heads)
    answers = answers._replace(ranks=np.arange(1, len(answers.ranks) + 1))
    is_popular = flag_popular_answers(graph, answers.queries, np.ones_like(answers.ranks), tails, known)
    degrees = pl.Series(graph.index.degrees[answers.queries[:, 2]])
    return build_prediction_frame(selected, answers, degrees, is_popular, request).drop("query")


@dataclass(frozen=True)
class _PairSearch:
    selected: SelectedRanker
    request: PairsRequest
    relation: int
    tails: Ids
    known: FilterIndex | None
    announce: Callable[[str], object]

    def find_pairs(self, heads: Ids) -> Answers:
        """Return the exact best pairs of `heads`.

        A shallow top-k is much faster than a deep one. Each pass therefore goes deeper only for the heads whose last
        answer is still among the best pairs, as no other head can contribute another.
        """
        top = self.request.top
        depth = min(_FIRST_DEPTH, top)
        best = self.scan_heads(heads, depth, top)
        while depth < top and len(heads := np.sort(best.queries[best.ranks == depth, 0])):
            depth = min(depth * _DEPTH_GROWTH, top)
            settled = best.select_rows(~np.isin(best.queries[:, 0], heads))
            best = self._truncate(concatenate_answers([settled, self.scan_heads(heads, depth, top)]), top)
        return best.select_rows(self._find_distinct_rows(best))

    def scan_heads(self, heads: Ids, depth: int, top: int) -> Answers:
        """Return the best `top` pairs among the best `depth` answers of each of `heads`."""
        block_size = max(min(BLOCK_ROWS // min(depth, len(self.tails)), _BLOCK_PAIRS // len(self.tails)), 1)
        best = self._rank_tails(heads[:0], depth)
        for start in range(0, len(heads), block_size):
            start_time = time.perf_counter()
            block = self._rank_tails(heads[start : start + block_size], depth)
            best = self._truncate(concatenate_answers([best, block]), top)
            remaining_seconds = (time.perf_counter() - start_time) * (len(heads) / block_size - 2)
            # The second block is the first whose duration includes no compilation.
            if start == block_size and remaining_seconds > _ANNOUNCED_SECONDS:
                self.announce(f"This will take about {remaining_seconds:,.0f} s more.")
        return best

    def _rank_tails(self, heads: Ids, depth: int) -> Answers:
        queries = np.column_stack([heads, np.full_like(heads, self.relation), np.full_like(heads, OPEN_SLOT)])
        candidates = None if self.request.tails is None and not self.request.where else self.tails
        groups = group_candidates(self.selected.graph, queries, candidates, isinstance(self.request.tails, str))
        return select_top_answers(self.selected, queries, groups, self.known, depth, self.request)

    def _truncate(self, answers: Answers, top: int) -> Answers:
        """Return the sorted rows up to the `top`-th distinct pair. Mirrored rows stay, to mark their heads' depth."""
        answers = answers.sort_across_queries()
        distinct_rows = self._find_distinct_rows(answers)
        return answers if len(distinct_rows) < top else answers.select_rows(np.arange(distinct_rows[top - 1] + 1))

    def _find_distinct_rows(self, answers: Answers) -> Ids:
        """Return the index of the first row of each pair. An undirected relation's pairs are unordered."""
        graph = self.selected.graph
        if graph.vocabulary.relations["label"][self.relation] not in graph.undirected_relations:
            return np.arange(len(answers.ranks))
        ends = np.sort(answers.queries[:, ::2], 1).astype(np.int64)
        return np.sort(np.unique(ends[:, 0] * graph.vocabulary.n_entities + ends[:, 1], return_index=True)[1])
