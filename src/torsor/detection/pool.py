"""The triples of all splits as one set, and the ways of hiding some of them."""

import numpy as np
from jaxtyping import Bool

from torsor.graph import Graph
from torsor.graph.adjacency import Adjacency, build_adjacency
from torsor.graph.arrays import expand_ranges, find_sorted_indices
from torsor.graph.queries import Ids, Triples, compute_degrees, drop_unknown_triples
from torsor.graph.triples import deduplicate_triples, pack_triples

_MIN_FOLD_COUNT, _MAX_FOLD_COUNT = 10, 32
_INDEXED_TRIPLES = 4_000_000  # summed over the folds, each of which indexes the whole graph
_THINNED_ENTITY_SHARE, _MIN_THINNED_DEGREE, _MAX_REMAINING_DEGREE = 0.05, 8, 3
_EXAMPLES_PER_THINNED_ENTITY = 4

type Mask = Bool[np.ndarray, " n"]


class TriplePool:
    """Holds the distinct `triples` in sorted order, with one direction for each triple of an undirected relation."""

    def __init__(self, graph: Graph) -> None:
        self.vocabulary = graph.vocabulary
        self.n_entities, self.n_relations = graph.vocabulary.n_entities, graph.vocabulary.n_relations
        self.is_undirected = graph.vocabulary.relations["label"].is_in(graph.undirected_relations).to_numpy()
        rows = self._orient(drop_unknown_triples(np.concatenate(list(graph.splits.values()))))
        self.triples = deduplicate_triples(rows, self.n_entities, self.n_relations)
        self.relation_counts = np.bincount(self.triples[:, 1], minlength=self.n_relations)
        self.degrees = compute_degrees(self.triples, self.n_entities)
        self._keys = pack_triples(self.triples, self.n_entities, self.n_relations)
        self._type_keys = np.sort(self._pack_types(self.triples))

    def _orient(self, triples: Triples) -> Triples:
        is_flipped = self.is_undirected[triples[:, 1]] & (triples[:, 0] > triples[:, 2])
        return np.where(is_flipped[:, None], triples[:, ::-1], triples)

    def _pack_types(self, triples: Triples) -> Ids:
        typed = triples.copy()
        typed[:, ::2] = self.vocabulary.get_type_ids(triples[:, ::2])
        return pack_triples(self._orient(typed), self.n_entities, self.n_relations)

    def find_rows(self, triples: Triples) -> Ids:
        """Return the row of each of `triples` in the pool, or −1."""
        return find_sorted_indices(self._keys, pack_triples(self._orient(triples), self.n_entities, self.n_relations))

    def compute_type_shares(self, triples: Triples) -> np.ndarray:
        """Return the share of the relation's other triples that have the head and tail types of each of `triples`."""
        keys, is_pooled = self._pack_types(triples), self.find_rows(triples) >= 0
        counts = np.searchsorted(self._type_keys, keys, "right") - np.searchsorted(self._type_keys, keys) - is_pooled
        totals = self.relation_counts[triples[:, 1]] - is_pooled
        return np.where(totals > 0, counts / np.maximum(totals, 1), 1)

    def build_adjacency(self, hidden_rows: Ids) -> Adjacency:
        """Index the pool without `hidden_rows`, with both directions of the undirected triples."""
        visible = np.delete(self.triples, hidden_rows, axis=0)
        mirrored = visible[self.is_undirected[visible[:, 1]] & (visible[:, 0] != visible[:, 2]), ::-1]
        return build_adjacency(np.concatenate([visible, mirrored]), self.n_entities, self.n_relations)

    def divide_into_folds(self, rows: Ids, rng: np.random.Generator) -> list[Ids]:
        """Divide `rows` into folds of equal size. The triples of one entity pair go to different folds."""
        fold_count = int(np.clip(_INDEXED_TRIPLES // len(self.triples), _MIN_FOLD_COUNT, _MAX_FOLD_COUNT))
        pairs = np.sort(rng.permutation(self.n_entities)[self.triples[rows, ::2]])
        rows = rows[np.lexsort((pairs[:, 1], pairs[:, 0]))]
        return [rows[fold::fold_count] for fold in range(min(fold_count, len(rows)))]

    def thin_entities(self, rows: Ids, max_example_count: int, rng: np.random.Generator) -> tuple[Ids, Ids]:
        """Choose some entities of `rows`, and leave each of them only a few triples.

        Returns:
            The rows to hide, and a sample of those among `rows`: true triples of entities with few edges.
        """
        entities = np.unique(self.triples[rows, ::2])
        entities = rng.permutation(entities[self.degrees[entities] >= _MIN_THINNED_DEGREE])
        entity_count = int(np.ceil(_THINNED_ENTITY_SHARE * len(entities)))
        entities = entities[: min(entity_count, max_example_count // _EXAMPLES_PER_THINNED_ENTITY)]
        visible_shares = np.ones(self.n_entities)
        visible_shares[entities] = rng.integers(_MAX_REMAINING_DEGREE + 1, size=len(entities)) / self.degrees[entities]
        is_hidden = rng.random(len(self.triples)) >= visible_shares[self.triples[:, ::2]].min(1)
        rows = rng.permutation(rows[is_hidden[rows]])
        ends = self.triples[rows, ::2]
        owners = ends[np.arange(len(rows)), visible_shares[ends].argmin(1)]
        return np.flatnonzero(is_hidden), rows[select_first_per_group(owners, _EXAMPLES_PER_THINNED_ENTITY)]


def select_first_per_group(groups: Ids, count: int) -> Ids:
    """Return the indices of the first `count` occurrences of each value in `groups`, ordered by that value."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return order[expand_ranges(starts, starts + np.minimum(sizes, count))[1]]
