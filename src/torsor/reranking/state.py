"""Everything that fitting a reranker learns, and its saved form."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from torsor.errors import ModelFormatError
from torsor.graph import Vocabulary
from torsor.graph.queries import Ids
from torsor.graph.vocabulary import look_up_ids
from torsor.io.components import Component, translate_component_errors
from torsor.reranking.candidates import CandidateSet
from torsor.reranking.extraction import list_columns
from torsor.reranking.features.text import TextFeatures, select_arrays
from torsor.reranking.network import (
    Network,
    Scaler,
    apply_network,
    average_networks,
    initialise_network,
    unstack_networks,
)
from torsor.reranking.relations import RelationTable
from torsor.reranking.validation import CrossValidation
from torsor.rules.mining import MAX_BUDGET
from torsor.rules.table import KNOT_COUNT, RuleTable, get_max_encodable_length

FOLD_COUNT = 4
_TILE_ROWS = 16


def assign_folds(queries: Int[np.ndarray, "n 2"]) -> Ids:
    """Return the cross-validation fold of each (entity, directed relation) pair."""
    return (queries[:, 0].astype(np.int64) * 2654435761 + queries[:, 1] * 40503 >> 7) % FOLD_COUNT


@dataclass(frozen=True, eq=False)
class RerankerState:
    """No parameter belongs to an entity, so `from_component` applies it to any graph with these relations."""

    rules: RuleTable
    scaler: Scaler
    relations: RelationTable
    structural_networks: Network  # a stack, fitted on folds of the training split without embedding features
    joint_networks: Network  # a stack, of which network i was fitted on the validation queries outside fold i
    validation: CrossValidation
    text: TextFeatures | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The feature columns, each named "family/feature"."""
        return list_columns(self.text)

    @property
    def text_sources(self) -> tuple[str, ...]:
        """What the reranker reads besides the triples. It is empty for a graph-only reranker."""
        return self.text.sources if self.text else ()

    def compute_scores(
        self, candidates: CandidateSet, values: Float[np.ndarray, "rows columns"], out_of_fold: bool = False
    ) -> Float[np.ndarray, " rows"]:
        """Score `candidates` from their feature `values`, by the structural networks if embedding columns are absent.

        A score is the mean over the networks or, with `out_of_fold`, that of the one that never saw the query.
        """
        # Products of one small shape round alike whatever the other queries are, and BLAS runs them on one thread.
        tile_counts = -(-np.diff(candidates.offsets) // _TILE_ROWS)
        shifts = (np.cumsum(tile_counts) - tile_counts) * _TILE_ROWS - candidates.offsets[:-1]
        rows, scaled = np.arange(len(values)) + shifts[candidates.owners], self.scaler.transform(values)
        inputs = np.zeros((tile_counts.sum(), _TILE_ROWS, scaled.shape[1]), np.float32)
        inputs.reshape(-1, scaled.shape[1])[rows] = scaled
        slots = np.repeat(self.relations.slots[candidates.queries[:, 1]], tile_counts)
        is_structural = values.shape[1] < scaled.shape[1]
        if out_of_fold and not is_structural:
            scores, folds = (
                np.empty(inputs.shape[:2], np.float32),
                np.repeat(assign_folds(candidates.queries), tile_counts),
            )
            for fold, network in enumerate(unstack_networks(self.joint_networks)):
                scores[folds == fold] = apply_network(network, inputs[folds == fold], slots[folds == fold])
            return scores.ravel()[rows]
        networks = unstack_networks(self.structural_networks) if is_structural else self._averaged_joint_networks
        return np.mean([apply_network(network, inputs, slots) for network in networks], 0).ravel()[rows]

    @functools.cached_property
    def _averaged_joint_networks(self) -> list[Network]:
        """One network for each structural network, from the joint networks that started from it."""
        networks, count = unstack_networks(self.joint_networks), len(unstack_networks(self.structural_networks))
        return [average_networks(networks[start::count]) for start in range(count)]

    def to_component(self, vocabulary: Vocabulary) -> Component:
        """Return the saved form. It names the relations of `vocabulary`, so that it outlives changes to their ids."""
        rules = self.rules
        arrays = {
            "rule_codes": rules.codes,
            "rule_support": rules.support,
            "rule_pairs": rules.pairs,
            "rule_confidences": rules.confidences.astype(np.float16),
            "search_budgets": rules.budgets,
            "scaler": np.array(self.scaler),
            "relation_slots": self.relations.slots,
            "relation_weights": self.relations.weights,
        }
        for prefix, networks in (("structural", self.structural_networks), ("joint", self.joint_networks)):
            arrays |= {f"{prefix}.{name}": array for name, array in networks.items()}
        metadata = {
            "columns": list(self.columns),
            "relations": vocabulary.relations["label"].to_list(),
            "max_path_length": rules.max_length,
            "mrr": self.validation.mrr,
            "embedding_mrr": self.validation.embedding_mrr,
            "query_count": self.validation.query_count,
        }
        if self.text:
            text = self.text.to_component()
            metadata["text"] = text.metadata
            arrays |= {f"text.{name}": array for name, array in text.arrays.items()}
        return Component(metadata, arrays)

    @classmethod
    @translate_component_errors("reranker")
    def from_component(cls, component: Component, vocabulary: Vocabulary) -> "RerankerState":
        """Return the saved state under the relation ids of `vocabulary`. A new relation has no rules.

        Raises:
            ModelFormatError: The component has other features, or its arrays are inconsistent.
            TorsorError: There are new entities to encode, and the text encoder cannot be loaded.
        """
        metadata, arrays = component.metadata, component.arrays
        text = None
        if "text" in metadata:
            saved_text = Component(metadata["text"], select_arrays(arrays, "text."))
            text = TextFeatures.from_component(saved_text, vocabulary, arrays["relation_slots"].max() + 1)
        _validate_component(metadata, arrays, list_columns(text))
        labels = pl.DataFrame({"label": metadata["relations"]})
        relation_ids, count = (
            look_up_ids(labels, vocabulary.relations.with_row_index("id"), ["label"]),
            vocabulary.n_relations,
        )
        counts = arrays["rule_codes"], arrays["rule_support"], arrays["rule_pairs"]
        confidences = arrays["rule_confidences"].astype(np.float32)
        rules = RuleTable(*counts, confidences, arrays["search_budgets"], metadata["max_path_length"])
        relations = RelationTable(arrays["relation_slots"], arrays["relation_weights"]).remap(relation_ids, count)
        structural, joint = select_arrays(arrays, "structural."), select_arrays(arrays, "joint.")
        validation = CrossValidation(
            float(metadata["mrr"]), float(metadata["embedding_mrr"]), int(metadata["query_count"])
        )
        scaler = Scaler(*np.array(arrays["scaler"]))
        return cls(rules.remap_relations(relation_ids, count), scaler, relations, structural, joint, validation, text)


def _has_network_shapes(stack: Network, column_count: int, max_slot: int) -> bool:
    count, slot_count = stack["relation_bias"].shape[:2]
    expected = initialise_network(column_count, column_count, slot_count, seed=0)
    shapes = {name: (count, *array.shape) for name, array in expected.items()}
    return count > 0 and max_slot < slot_count and {name: array.shape for name, array in stack.items()} == shapes


def _validate_component(metadata: Any, arrays: Any, columns: tuple[str, ...]) -> None:
    """The compiled kernels do not check their indices, so everything that they index by is checked here."""
    codes, budgets = arrays["rule_codes"], arrays["search_budgets"]
    slots, weights, max_length = arrays["relation_slots"], arrays["relation_weights"], metadata["max_path_length"]
    if not all(isinstance(label, str) for label in metadata["relations"]):
        raise ModelFormatError("The model's reranker has invalid relation labels.")
    conditions = {
        "numbers": all(np.isfinite(array).all() for array in arrays.values() if array.dtype.kind == "f"),
        "index types": all(array.dtype in (np.int32, np.int64) for array in (codes, budgets, slots)),
        "relation table": slots.shape == weights.shape == budgets.shape and slots.min() >= 0,
        "networks": all(
            _has_network_shapes(select_arrays(arrays, prefix), len(columns), int(slots.max()))
            for prefix in ("structural.", "joint.")
        )
        and len(arrays["joint.linear"]) == FOLD_COUNT >= len(arrays["structural.linear"]),
        "scaler": arrays["scaler"].dtype == np.float32 and (arrays["scaler"][::2] > 0).all(),
        "rule counts": codes.ndim == 1 and arrays["rule_support"].shape == arrays["rule_pairs"].shape == codes.shape,
        "feature columns": tuple(metadata["columns"]) == columns and arrays["scaler"].shape == (3, len(columns)),
        "search limits": budgets.shape == (2 * len(metadata["relations"]),)
        and 0 < budgets.min() <= budgets.max() <= MAX_BUDGET
        and type(max_length) is int
        and 0 < max_length <= get_max_encodable_length(len(metadata["relations"])),
        "rules": (np.diff(codes, prepend=0) > 0).all() and (codes % (len(budgets) + 1) > 0).all(),
        "rule confidences": arrays["rule_confidences"].shape == (len(codes), KNOT_COUNT + 1)
        and bool(np.abs(arrays["rule_confidences"] - 0.5).max(initial=0) <= 0.5),
    }
    if invalid := [name for name, is_valid in conditions.items() if not is_valid]:
        raise ModelFormatError(f"The model's reranker has invalid {' and '.join(invalid)}.")
