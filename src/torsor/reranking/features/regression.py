"""Linear regression of each frequent property on an entity's other properties (EASE; Steck, 2019).

A property is a group of the adjacency: a relation to one constant. Rules with constants weigh properties one at a
time; the regression discounts those that repeat each other, and finds those that count against an answer.
"""

import numpy as np
import scipy.linalg
import scipy.sparse
from jaxtyping import Float

from torsor.devices.threads import compile_kernel
from torsor.graph.adjacency import Adjacency
from torsor.graph.queries import Ids
from torsor.reranking.candidates import CandidateSet

COLUMNS = ("query_side", "answer_side", "both_sides")
_MAX_PROPERTIES, _MIN_MEMBERS = 2048, 4
_RIDGE = 40.0
_MAX_PRODUCTS = 2e8  # beyond this many, the Gram matrix is estimated from a sample of the entities


class PropertyRegression:
    """Fitted in closed form on the groups with the most members, weighted by `relation_weights`."""

    def __init__(self, adjacency: Adjacency, relation_weights: Float[np.ndarray, " directed_relations"]) -> None:
        self._adjacency, sizes = adjacency, np.diff(adjacency.group_offsets)
        groups = np.flatnonzero(sizes >= _MIN_MEMBERS)
        priorities = sizes[groups] * relation_weights[adjacency.group_relations[groups]]
        groups = groups[np.argsort(-priorities, kind="stable")[:_MAX_PROPERTIES]]
        self._columns = np.full(len(sizes) + 1, -1, np.int32)  # the last is for the group −1
        self._columns[groups] = np.arange(len(groups))
        entries = np.ones(len(adjacency.members), np.float32), adjacency.members, adjacency.group_offsets
        properties = scipy.sparse.csr_array(entries, (len(sizes), adjacency.n_entities))[groups].T.tocsr()
        self._offsets, self._properties = properties.indptr.astype(np.int64), properties.indices.astype(np.int32)
        sample = properties[:: int(np.square(np.diff(self._offsets)).sum() // _MAX_PRODUCTS) + 1]
        gram = (sample.T @ sample).toarray()
        gram[np.diag_indices_from(gram)] += _RIDGE
        precision = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
        # The matrix is symmetric, so whichever of it and its transpose is in row order avoids a copy.
        self._coefficients = np.ascontiguousarray(precision.T if precision.flags.f_contiguous else precision)
        self._coefficients /= -np.diag(precision)[:, None]
        np.fill_diagonal(self._coefficients, 0)

    def compute_features(self, candidates: CandidateSet, groups: Ids) -> Float[np.ndarray, "rows columns"]:
        """Return `COLUMNS`: the prediction that h has the property (r, t), that t has (h, r), and their sum.

        `groups` are those of the queries. A property outside the regression is predicted as 0.
        """
        entities, relations = candidates.queries[candidates.owners].T
        source_groups = self._adjacency.find_groups(candidates.entities, self._adjacency.invert_relations(relations))
        query_side, answer_side = (
            _predict(self._coefficients, self._offsets, self._properties, ids.astype(np.int32), self._columns[targets])
            for ids, targets in ((entities, source_groups), (candidates.entities, groups[candidates.owners]))
        )
        return np.stack([query_side, answer_side, query_side + answer_side], 1)


@compile_kernel
def _predict(coefficients: np.ndarray, offsets: Ids, properties: Ids, entities: Ids, targets: Ids) -> np.ndarray:
    result = np.zeros(len(entities), np.float32)
    for row in range(len(entities)):
        if targets[row] >= 0:
            for index in range(offsets[entities[row]], offsets[entities[row] + 1]):
                result[row] += coefficients[targets[row], properties[index]]
    return result
