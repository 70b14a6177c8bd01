"""The evaluation protocols, which decide what each held-out answer is ranked against."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from torsor.errors import InvalidArgumentError, look_up_name
from torsor.evaluation import metrics
from torsor.evaluation.metrics import Evaluation, Values
from torsor.evaluation.negatives import corrupt_triples, sample_negative_entities
from torsor.evaluation.popularity import PopularityRanker
from torsor.graph import Graph
from torsor.graph.filter_index import FilterIndex
from torsor.graph.leakage import find_leaks
from torsor.graph.queries import Triples, add_inverse_triples, drop_unknown_triples, invert_triples
from torsor.graph.type_constraints import TypeConstraints
from torsor.ranking.protocol import Ranker

type Side = Literal["head", "tail"]

OGB_NEGATIVES = 500
_OGB_BLOCK_SIZE = 8192
_PAIRED_CHANCE_MRR = 0.75
_TIES = "ties take the mean rank"
_SIDES: dict[str, tuple[Side, ...]] = {"both": ("tail", "head"), "tail": ("tail",), "head": ("head",)}

PROTOCOLS = {
    "filtered": f"{{sides}} ranked among all entities, excluding other known answers; {_TIES}",
    "typed": f"{{sides}} ranked among entities of the relation's types, excluding other known answers; {_TIES}",
    "ogb": f"{{sides}} ranked against {{negatives}}; {_TIES}",
    "paired": "each triple against one unrelated false triple, as the quaternion paper's code does; chance scores 0.75",
}


class Evaluator:
    """Ranks the triples of a graph's splits under one protocol.

    Args:
        graph: The graph. In `valid` and `test`, an id of -1 marks a label that the model lacks, which ranks last.
        protocol: A key of `PROTOCOLS`. The default is ogb with stored negatives, else typed with types, else filtered.
        also_known: Further true triples to filter by.
        relation: Rank only the triples of this relation id. The graph must have no stored negatives.

    Raises:
        UnknownNameError: There is no such protocol.
        InvalidArgumentError: The protocol is typed and the graph is not.
    """

    def __init__(
        self,
        graph: Graph,
        protocol: str | None = None,
        also_known: tuple[Triples, ...] = (),
        relation: int | None = None,
    ) -> None:
        self._graph, self._vocabulary = graph, graph.vocabulary
        default = "ogb" if graph.stored_negatives else "typed" if graph.vocabulary.typed else "filtered"
        self.protocol = (protocol or default).lower()
        self._description = look_up_name("protocol", self.protocol, PROTOCOLS)
        if self.protocol == "typed" and not graph.vocabulary.typed:
            raise InvalidArgumentError(
                "The typed protocol needs entity types, and this graph has none. Use 'filtered'."
            )
        self._rows = {
            name: triples if relation is None else triples[triples[:, 1] == relation]
            for name, triples in graph.splits.items()
        }
        self._splits = {name: drop_unknown_triples(triples) for name, triples in self._rows.items()}
        self._known_triples = [*self._splits.values(), *map(drop_unknown_triples, also_known)]
        is_typed = self.protocol in ("typed", "ogb")
        self._types = (
            graph.index.type_constraints if is_typed else TypeConstraints(graph.train, graph.vocabulary, False)
        )

    def evaluate(
        self,
        embedding: Ranker,
        split: str,
        classify: bool = True,
        *,
        reranker: Ranker | None = None,
        side: str = "both",
    ) -> Evaluation:
        """Rank `split` with `embedding`, the popularity baseline and, if given, `reranker`.

        Args:
            embedding: Gives `embedding_rank` and the scores to classify by, and `rank` if there is no reranker.
            split: The name of the split.
            classify: Whether to add classification metrics.
            reranker: Gives `rank`. It must not have been fitted on `split`.
            side: The answers to rank: head, tail or both.

        Raises:
            UnknownNameError: There is no such side.
            InvalidArgumentError: One side is requested under the paired protocol, which has none.
        """
        sides = look_up_name("side", side, _SIDES)
        is_paired = self.protocol == "paired"
        if is_paired and len(sides) == 1:
            raise InvalidArgumentError(f"The paired protocol ranks triples, so side must be 'both', got {side!r}.")
        triples, side_names = self._rows[split], ("triple",) if is_paired else sides
        rankers = [PopularityRanker(self._graph), embedding, *([] if reranker is None else [reranker])]
        last_rank = {"paired": 2, "ogb": OGB_NEGATIVES + 1}.get(self.protocol, self._vocabulary.n_entities + 1)
        ranks = np.full((len(rankers), len(side_names) * len(triples)), float(last_rank))
        is_rankable = (triples >= 0).all(1)
        if is_rankable.any():
            ranks[:, np.tile(is_rankable, len(side_names))] = self._compute_ranks(rankers, split, sides)
        is_leaked = find_leaks(self._graph, triples).is_leaked
        seeded = f"{OGB_NEGATIVES} seeded negatives of their type, not OGB's own"
        columns = {"rank": ranks[-1], "popularity_rank": ranks[0], "embedding_rank": ranks[1]}
        return Evaluation(
            protocol=self.protocol,
            description=self._description.format(
                sides=" and ".join(f"{name}s" for name in sorted(sides)),
                negatives="the stored negatives" if split in self._graph.stored_negatives else seeded,
            ),
            split=split,
            ranks=pl.DataFrame(
                {"side": np.repeat(side_names, len(triples)), **columns, "leaked": np.tile(is_leaked, len(side_names))}
            ),
            unseen=int(self._graph.index.is_unseen(triples).sum()),
            leaked=int(is_leaked.sum()),
            chance_mrr=_PAIRED_CHANCE_MRR if is_paired else None,
            classification=self._classify_triples(embedding, split) if classify and is_rankable.any() else None,
            reranked=reranker is not None,
        )

    def get_labelled_triples(self, split: str) -> tuple[Triples, Triples]:
        """Return the true triples of `split`, and its supplied false triples or else seeded corruptions."""
        supplied = self._graph.false_triples.get(split)
        return self._splits[split], drop_unknown_triples(self._corrupt_split(split) if supplied is None else supplied)

    @functools.cached_property
    def _held_out_filter_index(self) -> FilterIndex:
        held_out = np.concatenate([self._splits["valid"], self._splits["test"]])
        queries = add_inverse_triples(held_out, self._vocabulary.n_relations)
        return FilterIndex(self._known_triples, self._vocabulary, queries)

    def _get_filter_index(self, split: str) -> FilterIndex:
        return FilterIndex(self._known_triples, self._vocabulary) if split == "train" else self._held_out_filter_index

    def _get_queries(self, split: str, side: Side) -> Triples:
        triples = self._splits[split]
        return triples if side == "tail" else invert_triples(triples, self._vocabulary.n_relations)

    def _compute_ranks(self, rankers: list[Ranker], split: str, sides: Sequence[Side]) -> list[Values]:
        if self.protocol == "paired":
            return self._rank_against_false_triples(rankers, split)
        if self.protocol == "ogb":
            return self._rank_against_negatives(rankers, split, sides)
        queries = np.concatenate([self._get_queries(split, side) for side in sides])
        groups, known = list(self._types.group_queries(queries)), self._get_filter_index(split)
        return [ranker.compute_ranks(queries, groups, known) for ranker in rankers]

    def _rank_against_negatives(self, rankers: list[Ranker], split: str, sides: Sequence[Side]) -> list[Values]:
        stored, rng = self._graph.stored_negatives.get(split), _create_rng(split)
        source = self._get_filter_index(split) if stored is None else stored
        ranks: list[list[Values]] = [[] for _ in rankers]
        # Negatives are drawn for both sides, so that a side's ranks do not depend on whether the other is requested.
        for side in _SIDES["both"]:
            queries = self._get_queries(split, side)
            for start in range(0, len(queries), _OGB_BLOCK_SIZE):
                block = queries[start : start + _OGB_BLOCK_SIZE]
                if isinstance(source, FilterIndex):
                    negatives = sample_negative_entities(block, self._types, source, OGB_NEGATIVES, rng)
                else:
                    negatives = source.rows(side, start, start + len(block))
                if side not in sides:
                    continue
                negatives = np.sort(negatives)  # so that adjacent queries read the same region of the entity table
                candidates = np.hstack([block[:, 2:], np.maximum(negatives, 0)])
                for ranker, blocks in zip(rankers, ranks, strict=True):
                    scores = ranker.score_candidates(block, candidates)
                    blocks.append(metrics.compute_ranks_among(scores[:, 0], scores[:, 1:], negatives >= 0))
        return [np.concatenate(blocks) for blocks in ranks]

    def _rank_against_false_triples(self, rankers: list[Ranker], split: str) -> list[Values]:
        true, false = self._splits[split], self._corrupt_split(split)
        is_valid, triples = false.min(1, keepdims=True) >= 0, np.concatenate([true, np.maximum(false, 0)])
        scores = [ranker.score_triples(triples).reshape(2, -1) for ranker in rankers]
        return [metrics.compute_ranks_among(pair[0], pair[1][:, None], is_valid) for pair in scores]

    def _corrupt_split(self, split: str) -> Triples:
        """Return a corruption of each triple or, under the paired protocol, of another triple drawn at random."""
        triples, rng = self._splits[split], _create_rng(split)
        if self.protocol == "paired":
            triples = triples[rng.integers(len(triples), size=len(triples))]
        return corrupt_triples(triples, self._vocabulary.n_relations, self._types, self._get_filter_index(split), rng)

    def _classify_triples(self, ranker: Ranker, split: str) -> dict[str, Any]:
        true, false = map(ranker.score_triples, self.get_labelled_triples(split))
        fitted = None
        if len(self._splits["valid"]):
            threshold = metrics.find_best_threshold(*map(ranker.score_triples, self.get_labelled_triples("valid")))
            fitted = metrics.compute_classification_metrics(true, false, threshold)
        return {
            "false_triples": "supplied" if split in self._graph.false_triples else "seeded, one for each true triple",
            "above_zero": metrics.compute_classification_metrics(true, false, 0.0),
            "fitted_on_valid": fitted,
        }


def _create_rng(split: str) -> np.random.Generator:
    return np.random.default_rng(list(split.encode()))
