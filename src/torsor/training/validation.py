"""Validation during training, model selection and early stopping."""

from dataclasses import replace

import numpy as np

from torsor.devices import cluster
from torsor.embeddings.model import EmbeddingModel
from torsor.evaluation.evaluator import Evaluator
from torsor.graph import Graph, StoredNegatives
from torsor.graph.filter_index import FilterIndex
from torsor.graph.queries import add_inverse_triples, find_distinct_queries
from torsor.ranking.tiled import TiledRanker
from torsor.scoring.scorer import Scorer
from torsor.storage.directory import ModelDirectory
from torsor.storage.metadata import EpochMetrics, StopReason
from torsor.storage.tables import write_tables
from torsor.training.callbacks import Callback
from torsor.training.trainer import Trainer

_MIN_TRIPLES, _MAX_TRIPLES = 256, 4000
_MAX_SCORES = 2e9


class Validator:
    """Ranks a fixed sample of the validation triples by a trainer's averaged weights."""

    def __init__(self, graph: Graph, scorer: Scorer, ranker: TiledRanker) -> None:
        self._graph, self._scorer, self._ranker, vocabulary = graph, scorer, ranker, graph.vocabulary
        sample_size = int(np.clip(_MAX_SCORES / (2 * vocabulary.n_entities), _MIN_TRIPLES, _MAX_TRIPLES))
        self._sample = np.sort(np.random.default_rng(0).permutation(len(graph.valid))[:sample_size])
        self._queries = add_inverse_triples(graph.valid[self._sample], vocabulary.n_relations)
        self._groups = list(graph.index.type_constraints.group_queries(self._queries))
        self._selection_filter = FilterIndex([graph.train, graph.valid], vocabulary, self._queries)
        self._test_filter = FilterIndex([graph.test], vocabulary, self._queries)
        self._ranks: np.ndarray | None = None

    def compute_selection_mrr(self, trainer: Trainer) -> float:
        """Return the MRR filtered by train and valid only, so that the test split never influences a run."""
        self._ranks = self._compute_ranks(trainer)
        return float(np.mean(1 / self._ranks))

    def compute_reported_mrr(self, trainer: Trainer) -> float:
        """Return the MRR of the latest validation under the protocol of the final evaluation, for display only."""
        graph = self._graph
        if stored := graph.stored_negatives.get("valid"):
            ids = {side: array[self._sample] for side, array in stored.local.items()}
            offsets = {side: array[self._sample] for side, array in stored.offsets.items()}
            sample = Graph(
                graph.vocabulary,
                graph.train,
                graph.valid[self._sample],
                stored_negatives={"valid": StoredNegatives(ids, offsets)},
            )
            embedding = EmbeddingModel(sample, self._scorer, trainer.shards, trainer.average, self._ranker)
            return Evaluator(sample).evaluate(embedding, "valid", classify=False).mrr
        ranks = self._compute_ranks(trainer) if self._ranks is None else self._ranks
        return float(np.mean(1 / np.maximum(ranks - self._count_better_test_answers(trainer), 1)))

    def _compute_ranks(self, trainer: Trainer) -> np.ndarray:
        return self._ranker.compute_ranks(trainer.average, self._queries, self._groups, self._selection_filter)

    def _count_better_test_answers(self, trainer: Trainer) -> np.ndarray:
        """Count the test answers that outscore each query's own, which is far cheaper than ranking a second time."""
        distinct, owners = find_distinct_queries(self._queries)
        test_owners, answers = self._test_filter.get_answers(distinct)
        test_rows = np.column_stack([distinct[test_owners, :2], answers]).astype(np.int32)
        is_competitor = ~self._selection_filter.contains(test_rows)
        rows, owners = np.vstack([self._queries, test_rows[is_competitor]]), np.r_[owners, test_owners[is_competitor]]
        order = np.lexsort((-self._ranker.score_candidates(trainer.average, rows, rows[:, 2:])[:, 0], owners))
        preceding = np.r_[0, np.cumsum(order >= len(self._queries))]
        counts = np.empty(len(rows))
        counts[order] = preceding[:-1] - preceding[np.searchsorted(owners[order], owners[order])]
        return counts[: len(self._queries)]


class EarlyStoppingCallback(Callback):
    """Validates every `check_every` epochs, keeps the best weights, and stops after `patience` worse validations.

    The best weights are written to `directory`, so that memory does not hold a third copy of the tables. This callback
    must be the first, so that the others see the epoch's `valid_mrr`.
    """

    def __init__(self, validator: Validator, directory: ModelDirectory) -> None:
        self._validator, self._directory = validator, directory

    def on_epoch_end(self, trainer: Trainer, metrics: EpochMetrics) -> None:
        state = trainer.state
        if not state.stop_reason and state.epoch % trainer.settings.check_every:
            return
        state.history[-1] = replace(metrics, valid_mrr=self._validator.compute_selection_mrr(trainer))
        # In staged training, an epoch that lacks some triples is never selected and does not count towards patience.
        mrrs = [entry.valid_mrr for entry in state.history[trainer.step.first_complete_epoch :] if entry.valid_mrr]
        if not mrrs:
            return
        validations_since_best = len(mrrs) - 1 - mrrs.index(max(mrrs))
        if not validations_since_best:
            self._save_best_weights(trainer)
        elif validations_since_best >= trainer.settings.patience:
            trainer.request_stop(StopReason.EARLY_STOPPING)

    def _save_best_weights(self, trainer: Trainer) -> None:
        state = trainer.state
        state.best_epoch, previous_files = state.epoch, state.best_files
        state.best_files = (
            [] if state.stop_reason else write_tables(self._directory, "best", trainer.shards, trainer.average)
        )
        if cluster.is_primary_process():
            self._directory.delete_files(set(previous_files) - set(state.best_files))
