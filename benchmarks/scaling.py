"""How training scales with cores, devices and the size of the graph.

    python benchmarks/scaling.py cores|devices [DATA]
    python benchmarks/scaling.py size [ENTITIES]

`cores` times an epoch on one core and on two, and two independent runs, which show what the machine allows. `devices`
gives the MRR of three seeds on meshes of 1, 2 and 8. `size` trains one epoch on a random graph with five triples for
each entity, and on one a tenth of its size.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from measure import timed, train

# A shorter form of the recipe, since `devices` runs it nine times.
SETTINGS = {"recipe": "wn18rr-rotationh-32", "initial_curvature": 0.17, "bias_rate": 0.47, "chunk_size": 64}
SETTINGS |= {"epochs": 120}
OPTIONS = ["--no-rerank", *(f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items())]


def measure_cores(data: str = "wn18rr") -> None:
    options = "--recipe", "wn18rr-rotationh-32", "--epochs", 25, "--no-rerank"

    def time_epoch(cores: range) -> float:
        return train(data, *options, cores=cores)["seconds_per_epoch"]

    one, two = time_epoch(range(1)), time_epoch(range(2))
    with ThreadPoolExecutor(2) as pool:
        throughput = sum(1 / seconds for seconds in pool.map(time_epoch, (range(1), range(1, 2))))
    print(f"an epoch: {one:.3f} s on one core, {two:.3f} s on two: {one / two:.2f}x")
    print(f"two independent runs, one on each core: {one * throughput:.2f}x")


def measure_devices(data: str = "wn18rr") -> None:
    for count in (1, 2, 8):
        mrrs = [train(data, *OPTIONS, "--devices", count, "--seed", seed)["test"]["mrr"] for seed in range(3)]
        print(f"{count} devices: test MRR {sum(mrrs) / 3:.4f}, of {[round(mrr, 4) for mrr in mrrs]}", flush=True)


def measure_size(entities: str = "10000000") -> None:
    for count in (int(entities) // 10, int(entities)):
        output, seconds, peak_gb = timed([sys.executable, __file__, "epoch", count])
        result = json.loads(output)
        print(
            f"{count:,} entities: an epoch takes {result['epoch']:.1f} s and a step {result['step'] * 1e3:.2f} ms "
            f"({seconds:.0f} s with generating the graph); peak {peak_gb:.2f} GB, {peak_gb / result['min_gb']:.2f}x "
            f"the {result['min_gb']:.2f} GB of two copies of the weights, the optimiser's state and the triples",
            flush=True,
        )


def run_epoch(entities: str) -> None:
    # Imported here, because child processes inherit the parent's peak memory.
    import numpy as np

    import torsor

    count = int(entities)
    triples = np.random.default_rng(0).integers(count, size=(5 * count, 3), dtype=np.int32)
    triples[:, 1] %= 100
    graph = torsor.Graph.from_ids(triples, n_entities=count)
    del triples
    model = torsor.train(graph, **SETTINGS | {"dim": 64, "epochs": 1}, split=False, rerank=False, progress=False)
    seconds = model.record["seconds_per_epoch"]
    min_bytes = 4 * count * (2 * model.embedding.scorer.width + 1) + graph.train.nbytes
    step_count = 2 * len(graph.train) / model.settings.batch_size
    print(json.dumps({"epoch": seconds, "step": seconds / step_count, "min_gb": min_bytes / 1e9}))


if __name__ == "__main__":
    commands = {"cores": measure_cores, "devices": measure_devices, "size": measure_size, "epoch": run_epoch}
    commands[sys.argv[1]](*sys.argv[2:])
