"""Models with seeded random weights, which need no training, and small graphs for them."""

import itertools

import numpy as np
import polars as pl
from support import create_shards

import torsor
from torsor.cli import main
from torsor.embeddings.model import EmbeddingModel
from torsor.graph import Graph, Vocabulary
from torsor.ranking.tiled import TiledRanker
from torsor.scoring import SCORERS
from torsor.scoring.weights import initialise_weights
from torsor.storage.format_1 import decode_metadata
from torsor.storage.models import ModelState

ODD_NAME = '=1+1 <script>alert("x")</script> $a^$ 100%'


def create_untrained_model(graph, model="DistMult", devices=1, rows=None, record=None, **options):
    settings = torsor.Settings(**{"model": model, "dim": 8, "init_scale": 0.3} | options)
    scorer, shards = SCORERS[model](settings), create_shards(graph, devices)
    if rows is None:
        rows = np.random.default_rng(1).normal(0, 0.3, (shards.n_entities, scorer.width))
    rows = rows.astype(np.float32)
    table = shards.create_table(
        lambda shard: rows[np.minimum(shards.get_ids(shard, np.arange(shards.rows_per_shard)), len(rows) - 1)]
    )
    weights = initialise_weights(scorer, shards, graph.vocabulary.n_relations)._replace(entities=table)
    return torsor.Model(
        ModelState(
            EmbeddingModel(graph, scorer, shards, weights, TiledRanker(scorer, shards)), decode_metadata(record or {})
        )
    )


def replace_graph(model, graph, record=None):
    """The same weights and compiled functions over other triples."""
    old = model.embedding
    return torsor.Model(
        ModelState(
            EmbeddingModel(graph, old.scorer, old.shards, old.weights, old.ranker), decode_metadata(record or {})
        )
    )


def create_clinic_graph(diseases=12, drugs=20, genes=8):
    """Labels repeat across types. Ids run through diseases, drugs and genes; drug 0 treats nearly everything."""
    sizes = {"disease": diseases, "drug": drugs, "gene": genes}
    rows = [(f"{i:05}", f"{kind} {i}", kind) for kind, size in sizes.items() for i in range(size)]
    rows[diseases + 1] = ("00001", ODD_NAME, "drug")
    vocabulary = Vocabulary.from_tables(
        pl.DataFrame(rows, ["label", "name", "type"], orient="row"),
        pl.DataFrame({"label": ["binds", "eases", "treats"]}),
    )
    treats = [(diseases + i, 2, i % 12) for i in range(1, 20)] + [(diseases, 2, i) for i in range(2, 12)]
    others = [(diseases + i, 0, diseases + drugs + i % 8) for i in range(20)] + [(diseases + 3, 1, 5)]
    valid, test = ([(diseases + i, 2, (i + shift) % 12) for i in range(1, 5)] for shift in (1, 2))
    return Graph(vocabulary, *(np.array(sorted(part), np.int32) for part in (treats + others, valid, test)))


def create_family_graph(count=160):
    """Relation 2 (grandparent) follows from two steps of relation 0 (parent); relation 1 is noise."""
    rng, first = np.random.default_rng(0), 3 * np.arange(count)
    parents = [(x + step, 0, x + step + 1) for x, step in itertools.product(first, (0, 1))]
    noise = [(x, 1, y) for x, y in rng.integers(3 * count, size=(count, 2)) if x != y]
    grand = [(x, 2, x + 2) for x in first]
    return Graph.from_ids(parents + noise + grand[:60], grand[60:120], grand[120:])


def run_command(capsys, *arguments):
    """A command's exit status, standard output and standard error."""
    try:
        main([str(argument) for argument in arguments])
        status = 0
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()
