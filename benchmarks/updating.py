"""Withholds 5% of a graph's entities, adds them with `update`, and compares with a model trained on all of them.

    python benchmarks/updating.py FULL_MODEL OUTPUT_DIRECTORY [SPLIT]

FULL_MODEL supplies the graph, the settings and the duration of a full training. The model without the withheld entities
is saved in OUTPUT_DIRECTORY.
"""

import sys
import time

from withholding import Experiment

import torsor

experiment = Experiment(sys.argv[1], sys.argv[2], sys.argv[3] if sys.argv[3:] else "test")
for freeze in (False, True):
    start_time = time.perf_counter()
    updated = torsor.update(experiment.reduced_model, experiment.additions, freeze=freeze)
    experiment.print_result("updated, frozen" if freeze else "updated", updated, time.perf_counter() - start_time)
