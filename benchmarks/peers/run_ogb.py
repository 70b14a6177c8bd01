"""Prints the `ogb` package's metrics for arrays of positive and negative scores. It runs in the peers' environment."""

import json
import sys

import numpy as np
import torch

sys.modules["outdated"] = None  # without it, importing ogb queries the network for its latest version
from ogb.linkproppred import Evaluator  # noqa: E402

scores = {name: torch.as_tensor(array) for name, array in np.load(sys.argv[1]).items()}
metrics = Evaluator("ogbl-biokg").eval(scores)
print(json.dumps({name.removesuffix("_list"): values.double().mean().item() for name, values in metrics.items()}))
