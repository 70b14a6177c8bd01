"""Cross-fits the relation maps, so that no map is queried about a triple that it was trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torsor.devices.threads import map_in_threads
from torsor.graph.queries import Ids, Triples
from torsor.reranking.features.text import TextFeatures
from torsor.reranking.folds import get_pair_keys
from torsor.text.relation_map import fit_relation_map

_MAP_COUNT = 2
_EXAMPLES_AT_FULL_EFFORT, _MAX_EPOCHS, _MIN_EXAMPLES = 500_000, 8, 30_000


def fit_relation_maps(
    text: TextFeatures, train: Triples, hidden_folds: Sequence[Triples], slots: Ids, effort: float
) -> TextFeatures:
    """Return `text` with its maps, fitted on `train`. Map i sees no entity pair of the folds i, i + 2 and so on."""
    pair_keys, entity_count = get_pair_keys(train, text.vocabulary.n_entities), text.vocabulary.n_entities
    has_vectors = text.unit_vectors.any(1)[train[:, ::2]].any(1)

    def fit(index: int) -> dict[str, np.ndarray]:
        hidden = np.vstack([train[:0], *hidden_folds[index::_MAP_COUNT]])
        visible = train[has_vectors & ~np.isin(pair_keys, get_pair_keys(hidden, entity_count))]
        example_count = max(min(int(effort * _EXAMPLES_AT_FULL_EFFORT), _MAX_EPOCHS * len(visible)), _MIN_EXAMPLES)
        return dict(fit_relation_map(text.unit_vectors, visible, slots, example_count, index))

    return text.add_maps(list(map_in_threads(fit, range(_MAP_COUNT))))


def select_fold_features(text: TextFeatures, fold: int) -> TextFeatures:
    """Return `text` with only the map that did not see the hidden triples of `fold`."""
    return replace(text, scorers=text.scorers[fold % _MAP_COUNT :][:1])
