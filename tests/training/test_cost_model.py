"""The estimates of a run's time and memory."""

from support import create_random_graph, create_scorer, create_shards

from torsor.training.cost_model import choose_steps_per_call, estimate_device_bytes, estimate_settings_query_seconds
from torsor.training.layout import QueryLayout
from torsor.training.profiles import CPU


def test_estimates_include_the_dense_update_of_the_frobenius_norm():
    entity_count, dim = 20_000, 2000
    graph = create_random_graph(entity_count, triple_count=entity_count)

    def compute_estimates(table_norm):
        scorer = create_scorer(dim=dim, loss="logistic", negatives=1, batch_size=64, table_norm=table_norm)
        layout = QueryLayout(graph, scorer.settings, create_shards(graph, 1))
        return {
            "seconds": estimate_settings_query_seconds(scorer.settings, entity_count, 3, CPU),
            "steps": choose_steps_per_call(scorer, layout, 1000),
            "bytes": estimate_device_bytes(scorer, layout, is_dense=False),
        }

    sparse, dense = map(compute_estimates, ("l2", "frobenius"))
    assert dense["seconds"] > 10 * sparse["seconds"]
    assert dense["steps"] < sparse["steps"]
    assert dense["bytes"] - sparse["bytes"] == 4 * graph.vocabulary.n_entities * dim
