"""Small graphs and untrained models for the tests."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from oracles import compute_oracle_score

from torsor import Graph, Model, Settings, load_graph
from torsor.devices.shards import Shards
from torsor.embeddings.model import EmbeddingModel
from torsor.ranking.tiled import TiledRanker
from torsor.scoring import SCORERS, find_scorer
from torsor.scoring.weights import Weights, compute_table_shapes, get_declared_parameters
from torsor.storage.models import ModelState

QUICK = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
if jax.__version_info__ < (0, 11):
    QUICK["xla_cpu_use_fusion_emitters"] = False
BUILT_IN = [name for name, kind in SCORERS.items() if kind.__module__.startswith("torsor.")]


def create_random_graph(entities=30, relations=3, triple_count=200, held_out=20, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.choice(entities * relations * entities, triple_count + 2 * held_out, replace=False)
    triples = np.stack(np.unravel_index(codes, (entities, relations, entities)), 1)
    return Graph.from_ids(*np.split(triples, [triple_count, triple_count + held_out]), n_entities=entities)


def create_ring_graph(size=12, steps=(1, 3, 5)):
    return load_graph([(f"n{i}", f"plus{s}", f"n{(i + s) % size}") for i in range(size) for s in steps])


def create_typed_graph(sizes, splits):
    """`splits` are lists of (head type, number, relation, tail type, number); every entity of `sizes` exists."""
    import polars as pl

    from torsor.graph import Vocabulary

    entities = pl.DataFrame(
        [(f"{i:03}", kind) for kind, size in sizes.items() for i in range(size)], ["label", "type"], orient="row"
    )
    vocabulary = Vocabulary.from_tables(
        entities, pl.DataFrame({"label": sorted({f[2] for part in splits for f in part})})
    )
    ids = vocabulary.find_entity_id
    parts = [
        [(ids(f"{a}:{i:03}"), vocabulary.find_relation_id(r), ids(f"{b}:{j:03}")) for a, i, r, b, j in part]
        for part in splits
    ]
    return Graph(vocabulary, *(np.array(sorted(set(part)), np.int32).reshape(-1, 3) for part in parts))


def create_random_tables(scorer, graph, seed=0, scale=0.3):
    rng, shapes = np.random.default_rng(seed), compute_table_shapes(scorer, graph.vocabulary.n_relations)
    shapes = shapes._replace(entities=(graph.vocabulary.n_entities, scorer.width))
    return Weights(*(rng.normal(0, scale, shape).astype(np.float32) for shape in shapes))


def create_scorer(**options):
    settings = Settings(**options)
    return find_scorer(settings.model)(settings)


def get_devices(count):
    if count > len(jax.devices()):
        pytest.skip(f"needs {count} devices")
    return jax.devices()[:count]


def create_shards(graph, devices):
    return Shards(get_devices(devices), graph.vocabulary.n_entities)


def create_embedding(graph, scorer, tables, devices=1, tile=None):
    """An embedding with the given tables, whose entities are in the order of their ids."""
    shards = create_shards(graph, devices)
    entities = shards.create_table(
        lambda shard: tables.entities.take(shards.get_ids(shard, np.arange(shards.rows_per_shard)), 0, mode="clip")
    )
    weights = Weights(entities, *map(shards.replicate, tables[1:]))
    return EmbeddingModel(graph, scorer, shards, weights, TiledRanker(scorer, shards, tile))


def get_tables(embedding):
    entities = embedding.gather_rows(np.arange(embedding.vocabulary.n_entities))
    return Weights(entities, *map(np.asarray, embedding.weights[1:]))


def have_same_weights(one, other):
    return all(map(np.array_equal, get_tables(one.embedding), get_tables(other.embedding)))


def compute_expected_score(scorer, tables, head, relation, tail):
    """The oracle's score for a directed relation. Without reciprocals, a head query is the triple itself."""
    if relation >= len(tables.relations):
        head, relation, tail = tail, relation - len(tables.relations), head
    named = {}
    for row, shared in ((tables.relations[relation], False), (tables.shared[0], True)):
        for name, parameter in get_declared_parameters(scorer, shared).items():
            named[name], row = row[: parameter.size].reshape(parameter.axes), row[parameter.size :]
    return compute_oracle_score(scorer.settings, tables.entities[head], named, tables.entities[tail])


def start_torsor(*arguments, devices=1, **options):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | options.pop("env", {})
    command = [sys.executable, "-m", "torsor", *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def run_torsor(*arguments, **options):
    process = start_torsor(*arguments, **options)
    out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return out


def create_model(embedding):
    return Model(ModelState(embedding))


def create_stub_model(graph, scores, **options):
    """A model that gives each entity this score as the answer to any query."""
    scorer = create_scorer(model="DistMult", dim=1, biases=2)
    entities = np.float32(np.c_[np.zeros((len(scores), 2)), scores])
    tables = Weights(entities, np.ones((2 * graph.vocabulary.n_relations, 1), np.float32), np.zeros((1, 0), np.float32))
    return create_model(create_embedding(graph, scorer, tables, **options))
