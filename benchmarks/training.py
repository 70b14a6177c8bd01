"""Runs `torsor train` with several seeds, and prints each command's wall time, peak memory and MRR.

python benchmarks/training.py SEEDS DATA [OPTIONS OF torsor train]
"""

import statistics
import sys

from measure import train

results = []
for seed in range(int(sys.argv[1])):
    results.append(result := train(*sys.argv[2:], "--seed", seed))
    settings = result["settings"]
    print(
        f"seed {seed}: {settings['model']} at {settings['dim']}, {result['epochs']} epochs of "
        f"{result['seconds_per_epoch']:.3f} s; {result['wall']:.0f} s, {result['gb']:.2f} GB; "
        f"{result['test']['protocol']} MRR: valid {result['valid']['mrr']:.4f}, test {result['test']['mrr']:.4f} "
        f"(embedding {result['test']['embedding_mrr']:.4f}, popularity {result['test']['popularity_mrr']:.4f})",
        flush=True,
    )
print(f"mean test MRR {statistics.mean(result['test']['mrr'] for result in results):.4f}")
