"""Assigns the training queries to devices and candidate groups, and derives the batch shape.

A device takes the queries whose query entity it holds. Each chunk takes equal numbers of answers and of negatives from
every shard, so that one fixed-size all-to-all fetches all of its rows (as in BESS).
"""

import numpy as np

from torsor.config.settings import Settings
from torsor.devices.shards import Shards
from torsor.graph import Graph
from torsor.graph.queries import Ids, compute_degrees
from torsor.graph.type_constraints import TypeConstraints
from torsor.training.batches import BatchShape, BatchTables, gather_queries
from torsor.training.stages import compute_joining_epochs

_BLOCK_TRIPLES = 1 << 21

Buckets = dict[int, Ids]


class QueryLayout:
    """Sorts query indices into *buckets*, numbered by (candidate group, query entity's shard, answer's shard)."""

    def __init__(self, graph: Graph, settings: Settings, shards: Shards) -> None:
        self.settings, self.shards, self.n_relations = settings, shards, graph.vocabulary.n_relations
        self.constraints = TypeConstraints(graph.train, graph.vocabulary)
        self._joining_epochs = compute_joining_epochs(graph, settings)
        self._cached_buckets: tuple[object, Buckets] = (None, {})
        self.first_complete_epoch = 0 if self._joining_epochs is None else int(self._joining_epochs.max())
        self.tables = self._create_tables(graph)
        self.shape = self._choose_shape()

    def _create_tables(self, graph: Graph) -> BatchTables:
        settings, shards, groups = self.settings, self.shards, self.constraints.groups
        rows = shards.find_first_rows(self.constraints.starts)
        ranges = [(rows[s, t], rows[s, t + 1]) for types in groups for s in range(shards.count) for t in types]
        starts, stops = np.array(ranges).T
        range_ends = np.cumsum(stops - starts)
        counts = np.array([np.diff(rows)[:, types].sum(1) for types in map(list, groups)])
        use_counts = None
        if (settings.entity_penalty or settings.relation_penalty) and settings.table_norm != "frobenius":
            entity_uses = (1 + settings.reciprocals) * compute_degrees(graph.train, shards.n_entities)
            use_counts = entity_uses, np.tile(np.bincount(graph.train[:, 1], minlength=self.n_relations), 2)
        return BatchTables(
            triples=graph.train,
            triple_weights=graph.weights,
            slots=shards.get_slots(np.arange(shards.n_entities, dtype=np.int32)),
            type_starts=np.asarray(self.constraints.starts),
            type_rows=rows,
            candidate_counts=counts,
            candidate_starts=np.cumsum(counts).reshape(counts.shape) - counts,
            range_ends=range_ends,
            range_offsets=stops - range_ends,
            use_counts=use_counts,
        )

    def _choose_shape(self) -> BatchShape:
        settings, devices = self.settings, self.shards.count
        batch_size = -(-min(settings.batch_size, 2 * len(self.tables.triples)) // devices)
        used_groups = sorted({bucket // devices**2 for bucket in self.get_buckets(self.first_complete_epoch)})
        max_count = int(self.tables.candidate_counts[used_groups if settings.reciprocals else slice(None)].max())
        # A sample as large as the candidate set is worse than taking each candidate once.
        is_exhaustive = settings.negatives == "all" or settings.negatives >= max_count * devices
        chunk_size = batch_size if is_exhaustive and len(used_groups) == 1 else min(settings.chunk_size, batch_size)
        queries = -(-chunk_size // devices) * devices
        per_shard = max_count if is_exhaustive else -(-int(settings.negatives) // devices)
        return BatchShape(max(1, round(batch_size / queries)), queries, per_shard * devices, is_exhaustive)

    def get_buckets(self, epoch: int, alternate: bool = False) -> Buckets:
        """Return the non-empty buckets of `epoch`.

        Without reciprocals each triple gives one query. Its side is drawn again in each epoch, or with `alternate`,
        drawn once and swapped in odd epochs, so that there are only two layouts.
        """
        stage = min(epoch, self.first_complete_epoch)
        side_epoch, swap = (0, 0) if self.settings.reciprocals else (0, epoch % 2) if alternate else (epoch, 0)
        if self._cached_buckets[0] != (stage, side_epoch, swap):
            self._cached_buckets = (stage, side_epoch, swap), self._create_buckets(stage, side_epoch, swap)
        return self._cached_buckets[1]

    def _create_buckets(self, stage: int, side_epoch: int, swap: int) -> Buckets:
        tables, devices = self.tables, self.shards.count
        rng = np.random.default_rng([self.settings.seed, 2, side_epoch])
        blocks: dict[int, list[Ids]] = {}
        for start in range(0, len(tables.triples), _BLOCK_TRIPLES):
            triples = np.arange(start, min(start + _BLOCK_TRIPLES, len(tables.triples)), dtype=np.int32)
            if self._joining_epochs is not None:
                triples = triples[self._joining_epochs[triples] <= stage]
            sides = np.arange(2) if self.settings.reciprocals else rng.integers(2, size=(len(triples), 1)) ^ swap
            indices = (2 * triples[:, None] + sides.astype(np.int32)).ravel()
            queries = np.stack(gather_queries(tables.triples, indices, self.n_relations), 1)
            owners = tables.slots[queries[:, ::2]] % devices
            buckets = (self.constraints.get_group_ids(queries) * devices + owners[:, 0]) * devices + owners[:, 1]
            order = np.argsort(buckets.astype(np.min_scalar_type(buckets.max(initial=0))), kind="stable")
            for bucket, members in enumerate(np.split(indices[order], np.cumsum(np.bincount(buckets)))):
                if len(members):
                    blocks.setdefault(bucket, []).append(members)
        return {bucket: np.concatenate(blocks.pop(bucket)) for bucket in sorted(blocks)}

    def count_chunks(self, buckets: Buckets) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the bucket sizes `[groups, devices, shards]`, the chunk counts `[groups, devices]` and the steps."""
        devices = self.shards.count
        sizes = np.zeros((len(self.constraints.groups), devices, devices), np.int64)
        sizes.flat[list(buckets)] = [len(members) for members in buckets.values()]
        chunk_counts = -(-sizes.max(2) // (self.shape.queries // devices))
        return sizes, chunk_counts, -(-int(chunk_counts.sum(0).max()) // self.shape.chunks)
