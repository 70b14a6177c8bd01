"""A graph whose held-out triples follow from its text or its vectors, and not from its structure."""

from dataclasses import replace

import numpy as np
import polars as pl

from torsor.graph import Graph, Vocabulary

ITEM_COUNT, CATEGORY_COUNT = 600, 40


def create_vocabulary(names, descriptions=None, **columns):
    labels = [f"e{index:04}" for index in range(len(names))]
    entities = pl.DataFrame({"label": labels, "name": names, "description": descriptions, **columns})
    return Vocabulary.from_tables(entities, pl.DataFrame({"label": ["is_a"]}))


def create_catalogue_graph():
    """Item i is of category i % 40, which its description names, and has no other triple. Categories come last."""
    rng = np.random.default_rng(0)
    names = ["".join(rng.choice(list("bcdfghklmnprtvz"), 6)) for _ in range(ITEM_COUNT + CATEGORY_COUNT)]
    items = np.arange(ITEM_COUNT)
    categories = ITEM_COUNT + items % CATEGORY_COUNT
    descriptions = [f"a kind of {names[category]}" for category in categories] + [None] * CATEGORY_COUNT
    triples = np.stack([items, np.zeros_like(items), categories], 1).astype(np.int32)
    return Graph(create_vocabulary(names, descriptions), triples[:440], triples[440:520], triples[520:])


def remove_descriptions(graph):
    return replace(graph, vocabulary=replace(graph.vocabulary, attributes=None))


def create_category_vectors(dim=16):
    """An item's vector is a noisy rotation of its category's, so that similarity to the category says nothing."""
    rng = np.random.default_rng(0)
    categories, rotation = rng.normal(size=(CATEGORY_COUNT, dim)), np.linalg.qr(rng.normal(size=(dim, dim)))[0]
    items = categories[np.arange(ITEM_COUNT) % CATEGORY_COUNT] @ rotation + rng.normal(0, 0.2, (ITEM_COUNT, dim))
    return np.vstack([items, categories]).astype(np.float32)
