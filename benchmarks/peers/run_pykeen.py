"""Trains PyKEEN on a sample of triples, and prints its queries per second. It runs in the peers' environment.

python run_pykeen.py GRAPH.npz MODEL EMBEDDING_DIM NEGATIVES
"""

import sys
import time

import numpy as np
import torch
from pykeen.models import model_resolver
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

# The table keeps its full size, and every step has the same cost, so a few steps give the throughput.
BATCH_SIZE, STEP_COUNT = 512, 8

graph = np.load(sys.argv[1])
triples = torch.as_tensor(np.random.default_rng(0).permutation(graph["train"])[: BATCH_SIZE * STEP_COUNT]).long()
factory = CoreTriplesFactory(triples, int(graph["entities"]), int(graph["relations"]))
model = model_resolver.make(sys.argv[2], triples_factory=factory, embedding_dim=int(sys.argv[3]), random_seed=0)
sampling = {"num_negs_per_pos": int(sys.argv[4])}
loop = SLCWATrainingLoop(
    model=model,
    triples_factory=factory,
    optimizer="adagrad",
    negative_sampler_kwargs=sampling,
    automatic_memory_optimization=False,
)
loop.train(factory, num_epochs=1, batch_size=BATCH_SIZE, use_tqdm=False)
started = time.perf_counter()
loop.train(factory, num_epochs=2, batch_size=BATCH_SIZE, use_tqdm=False, continue_training=True)
print(BATCH_SIZE * STEP_COUNT / (time.perf_counter() - started))
