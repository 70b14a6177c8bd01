"""Selects the settings that affect a model."""

from typing import Any

from torsor.scoring.bilinear import HypercomplexE
from torsor.scoring.convolutional import ConvE
from torsor.scoring.scorer import Scorer


def select_used_settings(scorer: Scorer) -> dict[str, Any]:
    """Return the settings of `scorer`, without those that are switched off or that its model and loss ignore."""
    settings = scorer.settings
    is_hyperbolic, is_logistic = scorer.comparator.family == "hyperbolic", settings.loss == "logistic"
    is_used = {
        "curvature": is_hyperbolic,
        "initial_curvature": is_hyperbolic,
        "curvature_rate": is_hyperbolic and settings.curvature != "fixed",
        "parts": isinstance(scorer, HypercomplexE),
        "filters": isinstance(scorer, ConvE),
        "corrupt": is_logistic,
        "negative_weight": is_logistic,
        "adversarial": is_logistic and settings.adversarial > 0,
        "table_norm": settings.entity_penalty + settings.relation_penalty > 0,
        "bias_rate": settings.biases > 0,
        "patience": settings.check_every > 0,
        "stages": settings.stages != "none",
        "reciprocals": True,
        "seed": True,
    }
    return {name: value for name, value in settings.to_dict().items() if is_used.get(name, bool(value))}
