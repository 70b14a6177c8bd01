"""A model's parameters, packed into three tables so that a step updates only three arrays."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from torsor.devices.shards import REPLICATED, SHARDED, Shards
from torsor.geometry.array_ops import concatenate_arrays, split_array
from torsor.scoring.scorer import Parameter, Query, Relation, Scorer


class Weights(NamedTuple):
    """The entity table is sharded by rows. Every device holds the other two; `shared` has one row."""

    entities: Any
    relations: Any
    shared: Any


TABLE_SPECS = Weights(SHARDED, REPLICATED, REPLICATED)


def get_declared_parameters(scorer: Scorer, shared: bool) -> dict[str, Parameter]:
    """Return the parameters of the shared table, or of the relation table, in column order."""
    return {name: parameter for name, parameter in sorted(scorer.parameters().items()) if parameter.shared == shared}


def count_relation_rows(scorer: Scorer, n_relations: int) -> int:
    """Return the relation table's row count. Relation r has row r, and its reciprocal, if any, r + n_relations."""
    return n_relations * (2 if scorer.settings.reciprocals else 1)


def compute_table_shapes(scorer: Scorer, n_relations: int) -> Weights:
    """Return the shapes of one entity row, the relation table and the shared table."""
    relation_width, shared_width = (
        sum(parameter.size for parameter in get_declared_parameters(scorer, shared).values())
        for shared in (False, True)
    )
    return Weights((scorer.width,), (count_relation_rows(scorer, n_relations), relation_width), (1, shared_width))


def pack_parameters(arrays: list[np.ndarray], rows: int) -> np.ndarray:
    """Flatten `arrays` into the columns of one float32 table with `rows` rows."""
    return np.concatenate([np.zeros((rows, 0)), *(array.reshape(rows, -1) for array in arrays)], 1, dtype=np.float32)


def unpack_parameters(scorer: Scorer, relations: Any, shared: Any) -> Relation:
    """Return the parameters by name, shaped `[rows, *shape]` if per relation and `shape` if shared."""
    named = {}
    for table, is_shared in ((relations, False), (shared[0], True)):
        parameters = get_declared_parameters(scorer, is_shared)
        arrays = split_array(table, [parameter.size for parameter in parameters.values()]) if parameters else []
        for (name, parameter), array in zip(parameters.items(), arrays, strict=True):
            named[name] = array.reshape(*table.shape[:-1], *parameter.axes)
    return named


def initialise_weights(scorer: Scorer, shards: Shards, n_relations: int) -> Weights:
    """Return initial weights, which depend only on the settings and the number of shards."""
    settings = scorer.settings

    def initialise_shard(shard: int) -> np.ndarray:
        rows = np.random.default_rng([settings.seed, 0, shard]).random(
            (shards.rows_per_shard, scorer.width), np.float32
        )
        rows -= 0.5
        rows *= settings.init_scale * 12**0.5
        rows[:, scorer.coordinates :] = 0
        return rows

    rng = np.random.default_rng([settings.seed, 1])
    replicated_tables = [
        pack_parameters(
            [
                parameter.initial(rng, (rows, *parameter.axes))
                for parameter in get_declared_parameters(scorer, shared).values()
            ],
            rows,
        )
        for rows, shared in ((count_relation_rows(scorer, n_relations), False), (1, True))
    ]
    return Weights(shards.create_table(initialise_shard), *map(shards.replicate, replicated_tables))


class PreparedRelations:
    """Rows of the relation table, passed through `Scorer.prepare` once and then gathered for each query."""

    def __init__(self, scorer: Scorer, rows: Array, shared: Array) -> None:
        def prepare(table: Array) -> Relation:
            return scorer.prepare(unpack_parameters(scorer, table, shared))

        def compute_shapes(count: int) -> Relation:
            return jax.eval_shape(prepare, jax.ShapeDtypeStruct((count, rows.shape[1]), rows.dtype))

        # A leaf whose shape does not depend on the row count is shared by all relations, and is not gathered.
        self._is_per_relation = jax.tree.map(
            lambda left, right: left.shape != right.shape, compute_shapes(1), compute_shapes(2)
        )
        self.all = prepare(rows)
        self.count = len(rows) * (1 if scorer.settings.reciprocals else 2)
        if not scorer.settings.reciprocals:
            self.all = self._map_per_relation(
                lambda *directions: concatenate_arrays(directions, 0), scorer.reverse(self.all)
            )

    def _map_per_relation(self, function: Any, *others: Relation) -> Relation:
        return jax.tree.map(
            lambda per_relation, *xs: function(*xs) if per_relation else xs[0], self._is_per_relation, self.all, *others
        )

    def take(self, index: Int[Array, "..."]) -> Relation:
        """Return the relations at `index`. Without reciprocals, `row + len(rows)` is the reverse of `row`."""
        return self._map_per_relation(
            lambda table: table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        )


def prepare_relations(scorer: Scorer, relations: Array, shared: Array, directed: Int[Array, "..."]) -> Relation:
    """Return each query's prepared relation, at a cost that grows with the smaller of the table and the queries."""
    if len(relations) <= directed.size:
        return PreparedRelations(scorer, relations, shared).take(directed)
    rows, index = select_relation_rows(directed, len(relations))
    return PreparedRelations(scorer, relations[rows], shared).take(index)


def encode_rows(scorer: Scorer, weights: Weights, rows: Array, directed: Int[Array, "..."]) -> Query:
    """Return the queries of the entity `rows` under the `directed` relations. The entity table is not read."""
    relation = prepare_relations(scorer, weights.relations, weights.shared, directed)
    return scorer.encode_query(scorer.split_rows(rows)[0], relation)


def select_relation_rows(directed: Int[Array, "..."], table_rows: int) -> tuple[Array, Array]:
    """Return each query's table row, and its index into the `PreparedRelations` of those rows."""
    position = jnp.arange(directed.size).reshape(directed.shape)
    return directed.ravel() % table_rows, position + directed // table_rows * directed.size
