"""Signals sent to a real training process."""

import signal
import time

from support import have_same_weights, run_torsor, start_torsor

import torsor

OPTIONS = "--model", "ComplEx", "--dim", 8, "--negatives", 16, "--check-every", 20, "--patience", 999, "--json"


def wait_for_new_checkpoint(out, process, timeout=200):
    manifest = out / "checkpoint" / "model.json"
    previous, deadline = manifest.exists() and manifest.read_bytes(), time.monotonic() + timeout
    while not manifest.exists() or manifest.read_bytes() == previous:
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            raise AssertionError(f"No new checkpoint was written: {process.communicate(timeout=10)[1]}")
        time.sleep(0.002)


def test_run_stopped_by_each_signal_resumes_to_the_weights_of_an_uninterrupted_run(tmp_path):
    command = "train", "animals", *OPTIONS, "--epochs", 30, "--resume", "--out"
    run_torsor(*command, tmp_path / "uninterrupted")
    for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        process = start_torsor(*command, tmp_path / "interrupted", "--checkpoint-seconds", 0)
        wait_for_new_checkpoint(tmp_path / "interrupted", process)
        process.send_signal(number)
        stderr = process.communicate(timeout=100)[1]
        if number != signal.SIGKILL:
            assert process.returncode == 128 + number and "--resume" in stderr and "Traceback" not in stderr
    run_torsor(*command, tmp_path / "interrupted")
    assert have_same_weights(torsor.load(tmp_path / "interrupted"), torsor.load(tmp_path / "uninterrupted"))
