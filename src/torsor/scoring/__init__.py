"""Scorers and comparators. Importing this package registers the built-in models."""

from torsor.scoring import bilinear, convolutional, euclidean, hyperbolic  # noqa: F401
from torsor.scoring.comparator import Comparator
from torsor.scoring.comparators import BallQuery, Dot, Euclidean, Hyperbolic, Manhattan, ProjectedEuclidean, SumOfModuli
from torsor.scoring.scorer import SCORERS, Parameter, Scorer, constant, find_scorer, normal, uniform

__all__ = [
    "SCORERS",
    "BallQuery",
    "Comparator",
    "Dot",
    "Euclidean",
    "Hyperbolic",
    "Manhattan",
    "Parameter",
    "ProjectedEuclidean",
    "Scorer",
    "SumOfModuli",
    "constant",
    "find_scorer",
    "normal",
    "uniform",
]
