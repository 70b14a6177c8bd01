"""A kernel runs whether or not its disk cache can be written and read."""

import errno
import runpy

import numba
import pytest
from numba.core import caching

from torsor.devices import threads

SOURCE = """
from torsor.devices.threads import compile_kernel

@compile_kernel
def add_constant(value):
    return value + {}
"""


@pytest.fixture
def create_kernel(tmp_path, monkeypatch):
    """Return a function that defines the kernel again, as a new process does."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    threads._warn_once_about_cache.cache_clear()

    def define_kernel(constant=1000):
        (tmp_path / "kernels.py").write_text(SOURCE.format(constant))
        return runpy.run_path(str(tmp_path / "kernels.py"), run_name=__name__)["add_constant"]

    return define_kernel


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_truncated_entry_is_replaced(create_kernel, tmp_path, pattern):
    create_kernel()(1)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:40])
    for expected_hit_count in (0, 1):
        kernel = create_kernel()
        assert kernel(1) == 1001 and len(kernel.stats.cache_hits) == expected_hit_count


def test_failed_write_warns_once_and_never_exposes_the_previous_code(create_kernel, monkeypatch, caplog):
    create_kernel(1000)(1)
    with monkeypatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, "_save_data", raise_disk_full)
        assert create_kernel(20000)(1) == create_kernel(20000)(1) == 20001
    assert caplog.text.count("No space left") == 1
    assert create_kernel(20000)(1) == 20001


def test_kernel_runs_without_a_writable_cache_directory(create_kernel, monkeypatch, caplog):
    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", raise_disk_full)
    assert create_kernel()(1) == 1001 and "NUMBA_CACHE_DIR" in caplog.text
