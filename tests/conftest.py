import logging
import os
import signal
import tempfile
from pathlib import Path

import pytest

# Four devices let the tests build meshes of 1, 2 and 4; small graphs train on one of them.
# With JAX_PLATFORMS=cuda the tests use the GPUs, and those that need a larger mesh skip.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# Most of the suite's time is compilation, and many tests and their subprocesses compile the same step.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _compiled = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _compiled.name
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
logging.getLogger("jax").setLevel(logging.WARNING)
# A shell starts background jobs with SIGINT ignored, and several tests raise it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real graphs beside the checkout; tests that need it skip without it."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("no directory of real graphs beside the checkout")
    return directory


@pytest.fixture
def quick_compiles(monkeypatch):
    """For tests that compile a step for every model: several times faster to compile, and slower to run."""
    from support import QUICK

    monkeypatch.setattr("torsor.devices.program.get_compiler_options", lambda *_: QUICK)
