"""Trains PyTorch-BigGraph on an array of triples, and prints each epoch's seconds. It runs in the peers' environment.

python run_biggraph.py GRAPH.npz SETTINGS_JSON [SNAPSHOT_DIRECTORY]

The directory receives the weights of each checkpoint that the settings preserve, with the elapsed seconds.
"""

import json
import logging
import re
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from torchbiggraph.config import parse_config
from torchbiggraph.train import train_and_report_stats


class EpochTimeHandler(logging.Handler):
    """Collects BigGraph's timing of its workers, which excludes its loading and its checkpoints."""

    def __init__(self):
        super().__init__()
        self.seconds = []

    def emit(self, record):
        self.seconds += map(float, re.findall(r"Processed \d+ edges in ([\d.]+) s", record.getMessage()))


def save_snapshot(model, epoch, seconds, output_directory):
    """The left-hand operators serve tail queries, and the right-hand ones head queries."""
    with (
        h5py.File(f"{model}/embeddings_all_0.v{epoch}.h5") as rows,
        h5py.File(f"{model}/model.v{epoch}.h5") as parameters,
    ):
        sides = [parameters[f"model/relations/0/operator/{side}"] for side in ("lhs", "rhs")]
        parts = ("real", "imag") if "real" in sides[0] else ("translations",)
        relations = np.block([[side[part][:] for part in parts] for side in sides])
        np.savez(
            Path(output_directory, f"{epoch:03}.npz"),
            entities=rows["embeddings"][:],
            relations=relations,
            seconds=seconds,
        )


def main():
    graph, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "entity_count_all_0.txt").write_text(str(graph["entities"]))
        Path(directory, "dynamic_rel_count.txt").write_text(str(graph["relations"]))
        with h5py.File(f"{directory}/edges_0_0.h5", "w") as edges:
            edges.attrs["format_version"] = 1
            for name, column in zip(("lhs", "rel", "rhs"), graph["train"].T, strict=True):
                edges[name] = column.astype(np.int64)
        relation = {"name": "any", "lhs": "all", "rhs": "all", "operator": settings.pop("operator")}
        layout = {
            "entity_path": directory,
            "edge_paths": [directory],
            "checkpoint_path": f"{directory}/model",
            "eval_fraction": 0.0,
        }
        layout |= {"entities": {"all": {"num_partitions": 1}}, "relations": [relation], "dynamic_relations": True}
        handler = EpochTimeHandler()
        logging.getLogger("torchbiggraph").addHandler(handler)
        logging.getLogger("torchbiggraph").setLevel(logging.INFO)
        config, started = parse_config(layout | {"global_emb": False} | settings), time.perf_counter()
        elapsed = [time.perf_counter() - started for _ in train_and_report_stats(config)]
        if sys.argv[3:]:
            interval = settings["checkpoint_preservation_interval"]
            for epoch in range(interval, len(elapsed) + 1, interval):
                save_snapshot(layout["checkpoint_path"], epoch, elapsed[epoch - 1], sys.argv[3])
        print(json.dumps(handler.seconds))


if __name__ == "__main__":
    main()
