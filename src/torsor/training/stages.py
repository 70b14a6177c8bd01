"""Staged training: groups of triples join the training set epoch by epoch."""

import numpy as np

from torsor.config.settings import Settings
from torsor.errors import InvalidArgumentError, look_up_name
from torsor.graph import Graph
from torsor.graph.queries import Ids


def compute_joining_epochs(graph: Graph, settings: Settings) -> Ids | None:
    """Return the epoch, from 0, in which each training triple joins, or None if `stages` is "none".

    The groups in `stage_order` come first, and the rest in increasing size. `stage_size` groups join in each epoch.
    By default one does, or as many as are needed to complete the graph by the middle of the run.

    Raises:
        InvalidArgumentError: The graph has no types to stage by, or `epochs` is too small for `stage_size`.
        UnknownNameError: `stage_order` names an unknown group.
    """
    if settings.stages == "none":
        return None
    groups, first_groups = _assign_groups(graph, settings)
    sizes = np.bincount(groups, minlength=max(first_groups, default=0) + 1)
    order = [code for code in dict.fromkeys([*first_groups, *np.argsort(sizes, kind="stable").tolist()]) if sizes[code]]
    epochs = np.zeros(len(sizes), np.int32)
    if settings.stage_size:
        epochs[order] = np.arange(len(order)) // settings.stage_size
        if epochs.max() >= settings.epochs:
            raise InvalidArgumentError(
                f"{len(order)} groups with stage_size={settings.stage_size} need epochs >= {epochs.max() + 1}, "
                f"got {settings.epochs}."
            )
    else:
        epochs[order] = np.arange(len(order)) * min(len(order), settings.epochs // 2 + 1) // len(order)
    return epochs[groups]


def _assign_groups(graph: Graph, settings: Settings) -> tuple[Ids, list[int]]:
    """Return the group of each training triple, and the groups that `stage_order` names."""
    vocabulary = graph.vocabulary
    if settings.stages == "relation":
        return graph.train[:, 1], [vocabulary.find_relation_id(name) for name in settings.stage_order]
    if not vocabulary.typed:
        raise InvalidArgumentError("stages='types' needs a typed graph; use stages='relation'.")
    types, type_pairs = vocabulary.types, np.sort(vocabulary.get_type_ids(graph.train[:, ::2]), 1)
    groups = type_pairs[:, 0].astype(np.int64) * len(types) + type_pairs[:, 1]
    codes: dict[str, int] = {}
    for code in np.unique(groups).tolist():
        first, second = types[code // len(types)], types[code % len(types)]
        codes |= {f"{first}-{second}": code, f"{second}-{first}": code}
    return groups, [look_up_name("pair of types", name, codes) for name in settings.stage_order]
