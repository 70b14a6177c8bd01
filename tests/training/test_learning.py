"""Every model learns a planted graph with its default settings, and learns the patterns that its paper claims."""

import itertools

import numpy as np
import pytest
from support import BUILT_IN, create_ring_graph, create_shards

import torsor
from torsor import Graph, TorsorError
from torsor.scoring import SCORERS, Euclidean, Parameter, constant
from torsor.scoring.weights import initialise_weights
from torsor.training.defaults import choose_settings
from torsor.training.layout import QueryLayout
from torsor.training.sampler import HostSampler
from torsor.training.steps.protocol import StepPosition
from torsor.training.steps.sampled import SampledStep
from torsor.training.steps.state import initialise_step_state

pytestmark = [
    pytest.mark.usefixtures("quick_compiles"),
    pytest.mark.filterwarnings("ignore:.*test triples.*are leaked"),  # the planted patterns leak by design
]

# With two triples for each entity, biases would memorise the answers and mask what the geometry learns.
UNBIASED = {"biases": 0, "margin": 4}
PATTERNS = "symmetry", "inversion", "composition"


def train_model(graph, **options):
    return torsor.train(graph, split=False, progress=False, **options)


def create_cluster_graph():
    """Six clusters of eight entities; each relation links a cluster to one other. 60 triples are held out."""
    pairs = itertools.product(range(48), repeat=2)
    triples = np.random.default_rng(0).permutation(
        [(h, r, t) for h, t in pairs for r in (0, 1) if t // 8 - h // 8 == r + 1]
    )
    return Graph.from_ids(triples[60:], test=triples[:60])


@pytest.mark.parametrize("name", BUILT_IN)
def test_default_settings_learn_a_planted_graph(name):
    result = train_model(create_cluster_graph(), model=name, dim=16, epochs=40).evaluate()
    assert result.mrr > 0.7 and result.popularity_mrr < 0.3


def create_pattern_graph():
    """Relation 0 is symmetric; 1 and 2 are inverses; 4 is 1 followed by 3. Each of `PATTERNS` has 12 test triples."""
    a, b, c, d, e = np.arange(300).reshape(-1, 5).T

    def create_triples(heads, relation, tails):
        return np.c_[heads, np.full(len(heads), relation), tails]

    premises = [create_triples(a, 0, b), create_triples(c, 1, d), create_triples(d, 3, e)]
    implied = [create_triples(b, 0, a), create_triples(d, 2, c), create_triples(c, 4, e)]
    train = np.vstack([*premises, *(triples[12:] for triples in implied)])
    return Graph.from_ids(train, test=np.vstack([triples[:12] for triples in implied]))


@pytest.mark.parametrize(
    ("name", "expected", "options"),
    [
        ("RotationE", PATTERNS, UNBIASED | {"learning_rate": 0.2, "relation_rate": 1}),
        ("RotationH", PATTERNS, UNBIASED | {"learning_rate": 0.1, "relation_rate": 2}),
        ("RotatE", PATTERNS, {}),
        ("QuatE", PATTERNS, {}),
        ("ComplEx", ("symmetry", "inversion"), {}),
        ("TransE", ("inversion", "composition"), {"reciprocals": False}),
    ],
)
def test_models_learn_their_published_patterns(name, expected, options):
    graph = create_pattern_graph()
    model = train_model(graph, model=name, dim=32, epochs=100, **options)
    ranks = model.evaluate().ranks["rank"].to_numpy().reshape(2, 3, 12)
    assert set(expected) <= {name for index, name in enumerate(PATTERNS) if np.mean(ranks[:, index] <= 3) > 0.75}, ranks
    triples = graph.train[graph.train[:, 1] == 1]
    forward, backward = (model.embedding.score_triples(rows) for rows in (triples, triples[:, ::-1]))
    assert (forward > backward).all(), "antisymmetry"


def test_distmult_without_reciprocals_is_symmetric():
    graph = create_pattern_graph()
    score_triples = train_model(graph, model="DistMult", dim=8, epochs=3, reciprocals=False).embedding.score_triples
    np.testing.assert_allclose(score_triples(graph.train), score_triples(graph.train[:, ::-1]), rtol=1e-4, atol=1e-6)


def test_head_and_tail_predictions_reproduce_a_ring():
    model = train_model(create_ring_graph(), model="ComplEx", dim=32, epochs=200)
    for start, step in itertools.product(range(12), (1, 3, 5)):
        head, relation, tail = f"n{start}", f"plus{step}", f"n{(start + step) % 12}"
        for query in ({"head": head}, {"tail": tail}):
            best = model.predict(relation=relation, top=1, include_known=True, **query)
            assert best.select("head", "relation", "tail").row(0) == (head, relation, tail)


# All have 12 entities and one relation, so they share one compiled step.
DEGENERATE_GRAPHS = {
    "star": [(0, 0, i) for i in range(1, 12)],
    "chain": [(i, 0, i + 1) for i in range(11)],
    "complete": [(i, 0, j) for i in range(3) for j in range(3)],
    "self-loops": [(i, 0, i) for i in range(11)],
    "single triple": [(0, 0, 1)],
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_degenerate_graphs_with_large_learning_rates_give_finite_weights(name):
    overrides = {"model": name, "dim": 8, "batch_size": 2, "chunk_size": 2, "negatives": 4, "epochs": 3}
    settings = choose_settings(Graph.from_ids(DEGENERATE_GRAPHS["star"]), overrides, True)[0]
    scorer = SCORERS[name](settings.with_overrides({"learning_rate": 100 * settings.learning_rate}))
    step = None
    for shape, triples in DEGENERATE_GRAPHS.items():
        graph = Graph.from_ids(triples, n_entities=12)
        shards = create_shards(graph, 1)
        sampler = HostSampler(QueryLayout(graph, scorer.settings, shards))
        step = step or SampledStep(scorer, sampler)
        step.sampler, initial = sampler, initialise_weights(scorer, shards, 1)
        state = initialise_step_state(scorer, shards, shards.copy(initial))
        for epoch in range(3):
            state = step.run_steps(state, StepPosition(epoch, 0, epoch * sampler.count_steps(0))).state
        assert all(np.isfinite(table).all() for table in state.weights), shape
        assert not np.array_equal(state.weights.entities, initial.entities), shape


def test_custom_scorer_trains_saves_and_loads(tmp_path):
    class Stretch(torsor.Scorer):
        comparator = Euclidean()

        def parameters(self):
            return super().parameters() | {"stretch": Parameter(self.dim, constant(1))}

        def query(self, head, relation):
            return head * relation["stretch"] + relation["vector"]

    try:
        result = train_model(create_cluster_graph(), model=Stretch, dim=16, epochs=40, out=tmp_path).evaluate()
        assert result.mrr > 0.8 and torsor.load(tmp_path).evaluate().mrr == result.mrr
    finally:
        del SCORERS["Stretch"]
    with pytest.raises(TorsorError, match="'Stretch'"):
        torsor.load(tmp_path)
