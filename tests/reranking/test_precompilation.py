import subprocess
import sys

import pytest

from torsor.reranking.precompilation import precompile_kernels

COMPARE_SIGNATURES = """
import gc, numba, torsor
from support import create_random_graph
from torsor.reranking.precompilation import compile_kernels

def list_signatures():
    kernels = [x for x in gc.get_objects() if isinstance(x, numba.core.registry.CPUDispatcher)]
    kernels = [x for x in kernels if x.py_func.__module__.startswith("torsor.")]
    return {(x.py_func.__name__, signature) for x in kernels for signature in x.signatures}

compile_kernels()
precompiled = list_signatures()
model = torsor.train(create_random_graph(60, 3, 900, 60), dim=8, epochs=1, progress=False)
assert "reranker" in model.state.components
model.evaluate(with_paths=True)
# A cached kernel includes the kernels that it calls, so this one is listed only once Python has called it.
missing = {item for item in list_signatures() - precompiled if item[0] != "select_best"}
assert precompiled and not missing, missing
"""


def test_precompilation_covers_the_kernels_of_a_fit(pytestconfig):
    subprocess.run([sys.executable, "-c", COMPARE_SIGNATURES], cwd=pytestconfig.rootpath / "tests", check=True)


def test_child_process_ends_with_the_block(monkeypatch):
    processes, start_process = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(start_process(*a, **k)) or processes[-1])
    with precompile_kernels():
        pass
    with pytest.raises(ValueError, match="training failed"), precompile_kernels():
        raise ValueError("training failed")
    assert processes[0].returncode == 0 and processes[1].returncode != 0
