"""Metrics computed from ranks and from scores."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Bool, Float

Values = Float[np.ndarray, " n"]

_BOOTSTRAP_RESAMPLES = 2000
_BOOTSTRAP_BINS = 200


def summarise_ranks(ranks: pl.DataFrame, *by: str) -> pl.DataFrame:
    """Return the metrics of `Evaluation.ranks`, overall or grouped by the columns `by`.

    `mrr_error` is half of a 95% normal interval over queries. `unleaked_mrr` is null if every triple is leaked.
    """
    rank = pl.col("rank")
    metrics = [
        pl.len().alias("queries"),
        (1 / rank).mean().alias("mrr"),
        (1.96 * (1 / rank).std() / pl.len().sqrt()).alias("mrr_error"),
        *((rank <= k).mean().alias(f"hits@{k}") for k in (1, 3, 10)),
        rank.mean().alias("mean_rank"),
        (1 / pl.col("embedding_rank")).mean().alias("embedding_mrr"),
        (1 / pl.col("popularity_rank")).mean().alias("popularity_mrr"),
        (1 / rank).filter(~pl.col("leaked")).mean().alias("unleaked_mrr"),
    ]
    return ranks.group_by(*by).agg(metrics).sort(*by) if by else ranks.select(metrics)


def compute_bootstrap_interval(values: Values) -> tuple[float, float]:
    """Return a seeded 95% percentile bootstrap interval for the mean of `values`, which lie between 0 and 1.

    Values are binned and the bin counts resampled, so the cost does not grow with the number of values.
    """
    _, bins, counts = np.unique(np.round(values * _BOOTSTRAP_BINS), return_inverse=True, return_counts=True)
    resampled_counts = np.random.default_rng(0).multinomial(len(values), counts / len(values), _BOOTSTRAP_RESAMPLES)
    low, high = np.quantile(resampled_counts @ (np.bincount(bins, values) / counts) / len(values), [0.025, 0.975])
    return float(low), float(high)


def compute_ranks_among(true: Values, false: Float[np.ndarray, "n k"], is_valid: Bool[np.ndarray, "n k"]) -> Values:
    """Return the rank of each `true` score among its `false` scores where `is_valid`.

    Ties take the mean rank. A NaN on either side counts against the true score.
    """
    true = np.where(np.isfinite(true), true, np.nan)[:, None]
    return 1 + ((is_valid & ~(false < true)).sum(1) + (is_valid & ~(false <= true)).sum(1)) / 2


def find_best_threshold(true: Values, false: Values) -> float:
    """Return the threshold, midway between two scores, that classifies the most triples correctly."""
    scores = np.concatenate([true, false]).astype(np.float64)
    values = np.unique(scores[np.isfinite(scores)]) if np.isfinite(scores).any() else np.zeros(1)
    thresholds = np.concatenate([values[:1] - 1, (values[1:] + values[:-1]) / 2, values[-1:]])
    gains = np.searchsorted(np.sort(false), thresholds, "right") - np.searchsorted(np.sort(true), thresholds, "right")
    return float(thresholds[gains.argmax()])


def compute_classification_metrics(true: Values, false: Values, threshold: float) -> dict[str, float | None]:
    """Return the precision, recall and accuracy of predicting true for a score above `threshold`."""
    true_positives, false_positives = int((true > threshold).sum()), int((~(false <= threshold)).sum())
    positives = true_positives + false_positives
    return {
        "threshold": threshold,
        "precision": true_positives / positives if positives else None,
        "recall": true_positives / len(true),
        "accuracy": (true_positives + len(false) - false_positives) / (len(true) + len(false)),
    }


@dataclass(frozen=True)
class Evaluation:
    """The result of ranking one split."""

    protocol: str
    description: str
    split: str
    ranks: pl.DataFrame = field(repr=False)
    """A row for each query: its triple, `side`, `rank`, `embedding_rank`, `popularity_rank` and `leaked`.

    The rows of each side are contiguous, and in the order of the split.
    """
    unseen: int
    """The number of triples with an entity or relation that train lacks. They are ranked like the others."""
    leaked: int
    """The number of triples that train contains as they are, reversed or under a redundant relation."""
    chance_mrr: float | None = None
    classification: dict[str, Any] | None = field(default=None, repr=False)
    """Precision, recall and accuracy of the embedding's score on true and false triples."""
    reranked: bool = False
    """Whether `rank` is a reranker's. Otherwise it equals `embedding_rank`."""
    reliability: dict[str, Any] | None = field(default=None, repr=False)
    """The result of `measure_reliability`: precision at k and the reliability curve."""
    text: tuple[str, ...] = ()
    """What `rank` used besides the triples, such as "descriptions". It is empty for a graph-only result."""

    @property
    def mrr(self) -> float:
        return self._compute_metric("mrr")

    @property
    def embedding_mrr(self) -> float:
        return self._compute_metric("embedding_mrr")

    @property
    def popularity_mrr(self) -> float:
        return self._compute_metric("popularity_mrr")

    @property
    def unleaked_mrr(self) -> float | None:
        """The MRR of the triples that are not leaked, or None if all are."""
        return self._compute_metric("unleaked_mrr")

    @property
    def mrr_interval(self) -> tuple[float, float]:
        """A 95% bootstrap interval. Triples are resampled, since the two ranks of one triple are correlated."""
        return _compute_mrr_interval(self.ranks, "rank")

    @property
    def mean_rank(self) -> float:
        return self._compute_metric("mean_rank")

    @property
    def queries(self) -> int:
        return len(self.ranks)

    def hits(self, k: int) -> float:
        """Return the share of queries whose rank is at most `k`."""
        return float((self.ranks["rank"].to_numpy() <= k).mean())

    @property
    def by_relation(self) -> pl.DataFrame:
        return summarise_ranks(self.ranks, "relation")

    @property
    def by_side(self) -> pl.DataFrame:
        """The metrics of head queries and of tail queries, each with its `mrr_interval`."""
        summary = summarise_ranks(self.ranks, "side")
        intervals = [list(_compute_mrr_interval(self.ranks.filter(side=side), "rank")) for side in summary["side"]]
        return summary.with_columns(pl.Series("mrr_interval", intervals))

    def to_dict(self) -> dict[str, Any]:
        """Return everything except `ranks`, as JSON values."""
        names = "protocol", "description", "split", "reranked", "unseen", "leaked", "chance_mrr", "classification"
        return {
            **summarise_ranks(self.ranks).row(0, named=True),
            "mrr_interval": list(self.mrr_interval),
            "embedding_mrr_interval": list(_compute_mrr_interval(self.ranks, "embedding_rank")),
            "triples": len(self.ranks) // self.ranks["side"].n_unique(),
            **{name: getattr(self, name) for name in names},
            "text": list(self.text),
            "reliability": self.reliability,
            "by_side": self.by_side.to_dicts(),
            "by_relation": self.by_relation.to_dicts(),
        }

    def __repr__(self) -> str:
        names = ["mrr", "embedding_mrr", *["unleaked_mrr"] * bool(self.leaked), "popularity_mrr"]
        metrics = {name: getattr(self, name) for name in names} | {"hits@10": self.hits(10), "chance": self.chance_mrr}
        text = ", ".join(f"{name}={value:.4f}" for name, value in metrics.items() if value is not None)
        leaked = f", leaked={self.leaked}" if self.leaked else ""
        protocol = f"{self.protocol}, with text" if self.text else self.protocol
        return f"Evaluation({self.split}, {protocol}: {text}, queries={self.queries}{leaked})"

    def _compute_metric(self, name: str) -> Any:
        return summarise_ranks(self.ranks)[name].item()


def _compute_mrr_interval(ranks: pl.DataFrame, column: str) -> tuple[float, float]:
    return compute_bootstrap_interval((1 / ranks[column].to_numpy()).reshape(ranks["side"].n_unique(), -1).mean(0))
