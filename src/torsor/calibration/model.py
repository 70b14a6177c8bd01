"""A fitted mapping from a ranker's scores to probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from torsor.calibration.context import compute_context, expand_features
from torsor.calibration.curves import Curve, Values
from torsor.graph import Graph
from torsor.graph.queries import Triples, find_distinct_queries
from torsor.io.components import Component, translate_component_errors
from torsor.ranking.protocol import Ranker

_SATURATION = 4  # the order of the soft minimum of the odds and 1


def _decode_curve(array: np.ndarray) -> Curve:
    if array.ndim != 2 or array.shape[1] < 2 or array.dtype.kind != "f" or not (np.diff(array[0]) > 0).all():
        raise ValueError("a curve needs at least two increasing knots")
    return Curve(*array)


class MissingTripleModel(NamedTuple):
    """The log-odds that an answer outside the training split is a validation triple."""

    valid_rates: Mapping[str, float]  # by relation label: the log ratio of validation to training triples
    feature_knots: Float[np.ndarray, "knots columns"]
    coefficients: Values
    share_curve: Curve  # of the answer's log softmax share among the query's best answers
    output_curve: Curve  # corrects the sum of the terms above

    def compute_log_odds(self, ranker: Ranker, graph: Graph, queries: Triples, scores: Values) -> Values:
        """Return the log-odds of each row of `queries`, whose answers have `scores` under `ranker`."""
        distinct_queries, owners = find_distinct_queries(queries)
        median_rate = float(np.median(list(self.valid_rates.values())))
        rates = np.array([self.valid_rates.get(label, median_rate) for label in graph.vocabulary.relations["label"]])
        context = compute_context(ranker, graph, distinct_queries, rates)
        offsets = (expand_features(context.features, self.feature_knots) * self.coefficients).sum(1)
        share_terms = self.share_curve.evaluate(scores - context.normalisers[owners])
        return self.output_curve.evaluate(share_terms + offsets[owners])


class BalancedModel(NamedTuple):
    """The log-odds that a triple is true, in a list of `true_count` true and `false_count` false triples."""

    curve: Curve
    relation_lines: Mapping[str, list[float]]  # by label: an intercept and a slope that apply after `curve`
    true_count: int
    false_count: int
    has_supplied_negatives: bool

    def compute_log_odds(self, graph: Graph, queries: Triples, inputs: Values) -> Values:
        """Return the log-odds of each row of `queries`, given the `inputs` of `curve`."""
        lines = np.array([self.relation_lines.get(label, (0, 1)) for label in graph.vocabulary.relations["label"]])
        intercepts, slopes = lines[queries[:, 1] % len(lines)].T
        return intercepts + slopes * self.curve.evaluate(inputs)


@dataclass(frozen=True, eq=False)
class Calibration:
    """`missing` is None for a refitted format-1 model, which kept only a balanced model of two-way scores."""

    missing: MissingTripleModel | None
    balanced: BalancedModel
    valid_count: int

    @property
    def meaning(self) -> str:
        """A sentence that defines the probability without a prior."""
        return self.describe(None)

    def describe(self, prior: float | None) -> str:
        """Return a sentence that defines the probability under `prior`."""
        balanced = self.balanced
        if prior is None and self.missing is not None:
            return (
                "The probability that a triple is a missing fact, assuming that the graph lacks as many triples as the "
                f"validation split holds ({self.valid_count:,}), and of the same kinds."
            )
        share = balanced.true_count / (balanced.true_count + balanced.false_count) if prior is None else prior
        false = "the supplied false triples" if balanced.has_supplied_negatives else "triples with one random entity"
        return (
            f"The probability that a triple is true, in a list of which {100 * share:.3g}% are like the validation "
            f"triples and the others are like {false}."
        )

    def compute_probabilities(
        self, ranker: Ranker, graph: Graph, queries: Triples, scores: Values, prior: float | None = None
    ) -> Values:
        """Return the probability of each row's answer.

        Args:
            ranker: The ranker that this calibration was fitted for.
            graph: Its graph.
            queries: Rows of (entity, directed relation, answer).
            scores: The rows' scores under `ranker`. Within one query, a higher score gives a higher probability.
            prior: The share of true triples in the list. Without it, see `meaning`.
        """
        if not len(queries):
            return np.zeros(0)
        balanced, scores = self.balanced, scores.astype(np.float64)
        if self.missing is None:
            inverses, n_relations = queries[:, ::-1].copy(), graph.vocabulary.n_relations
            inverses[:, 1] = (inverses[:, 1] + n_relations) % (2 * n_relations)
            inputs = np.clip((scores + ranker.score_triples(inverses)) / 2, *balanced.curve.knots[[0, -1]])
        else:
            inputs = self.missing.compute_log_odds(ranker, graph, queries, scores)
            if prior is None:
                # A missing triple is as likely as a validation triple, and the candidates exclude the validation
                # triples, so the probability equals the odds p / (1 − p).
                return np.exp(-np.logaddexp(0, -_SATURATION * inputs) / _SATURATION)
        log_odds = balanced.compute_log_odds(graph, queries, inputs)
        if prior is not None:
            log_odds += np.log(prior / (1 - prior) * balanced.false_count / balanced.true_count)
        return np.exp(-np.logaddexp(0, -log_odds))

    def to_component(self) -> Component:
        """Return the saved form."""
        balanced, missing = self.balanced, self.missing
        metadata: dict[str, Any] = {
            "valid_count": self.valid_count,
            "relation_lines": dict(balanced.relation_lines),
            "true_count": balanced.true_count,
            "false_count": balanced.false_count,
            "supplied_negatives": balanced.has_supplied_negatives,
        }
        arrays = {"balanced_curve": np.array(balanced.curve)}
        if missing is not None:
            metadata["valid_rates"] = dict(missing.valid_rates)
            arrays |= {"feature_knots": missing.feature_knots, "coefficients": missing.coefficients}
            arrays |= {"share_curve": np.array(missing.share_curve), "output_curve": np.array(missing.output_curve)}
        return Component(metadata, arrays)

    @classmethod
    @translate_component_errors("calibration")
    def from_component(cls, component: Component) -> "Calibration":
        """Return the calibration that `to_component` saved."""
        metadata, arrays, missing = component.metadata, component.arrays, None
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("an array has a non-finite value")
        if "valid_rates" in metadata:
            curves = _decode_curve(arrays["share_curve"]), _decode_curve(arrays["output_curve"])
            rates = {label: float(rate) for label, rate in metadata["valid_rates"].items()}
            knots, coefficients = arrays["feature_knots"], arrays["coefficients"]
            if not rates or not np.isfinite(list(rates.values())).all():
                raise ValueError("valid_rates is empty or has a non-finite value")
            if knots.ndim != 2 or expand_features(knots, knots).shape[1:] != coefficients.shape:
                raise ValueError("feature_knots does not match coefficients")
            missing = MissingTripleModel(rates, knots, coefficients, *curves)
        lines = {label: [float(offset), float(slope)] for label, (offset, slope) in metadata["relation_lines"].items()}
        counts = int(metadata["true_count"]), int(metadata["false_count"])
        balanced = BalancedModel(
            _decode_curve(arrays["balanced_curve"]), lines, *counts, metadata["supplied_negatives"]
        )
        return cls(missing, balanced, int(metadata["valid_count"]))

    @classmethod
    def from_format_1(cls, stored: Mapping[str, Any]) -> "Calibration":
        """Return the calibration that a format-1 model stored before its refit."""
        knots, values = stored["knots"], stored["log_odds"]
        curve = Curve(np.array([*knots, knots[-1] + 1]), np.array([*values, values[-1]]))
        fields = (stored[key] for key in ("by_relation", "true", "false", "supplied"))
        return cls(None, BalancedModel(curve, *fields), stored["true"])
