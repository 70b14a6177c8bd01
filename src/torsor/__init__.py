"""Torsor finds the missing facts of a knowledge graph."""

# Imported on first use, so that `torsor --help` and the data commands do not load JAX.
__lazy_modules__ = [
    "torsor.config.settings",
    "torsor.experiments.comparison",
    "torsor.experiments.tuning",
    "torsor.graph",
    "torsor.model",
    "torsor.pipelines.training",
    "torsor.pipelines.update",
    "torsor.scoring",
    "torsor.training.callbacks",
]

from torsor.config.settings import Settings
from torsor.errors import TorsorError
from torsor.experiments.comparison import compare
from torsor.experiments.tuning import tune
from torsor.graph import Graph, audit, load_graph, split_graph
from torsor.model import Model, load
from torsor.pipelines.training import train
from torsor.pipelines.update import update
from torsor.pipelines.version import __version__
from torsor.scoring import Scorer
from torsor.training.callbacks import Callback

__all__ = [
    "Callback",
    "Graph",
    "Model",
    "Scorer",
    "Settings",
    "TorsorError",
    "__version__",
    "audit",
    "compare",
    "load",
    "load_graph",
    "split_graph",
    "train",
    "tune",
    "update",
]
