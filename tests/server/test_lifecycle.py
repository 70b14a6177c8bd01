"""Switching models, and the command from its start to SIGTERM."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from model_fixtures import create_clinic_graph, create_untrained_model, run_command
from server_helpers import TOKEN, send_partial_request, start_server, wait_until

from torsor.server.metrics import ServerMetrics
from torsor.server.model_host import ModelHost
from torsor.server.routes import Services

QUERY = {"head": "drug 2", "relation": "treats", "top": 100}


def save_model(directory, diseases):
    create_untrained_model(create_clinic_graph(diseases)).save(directory, overwrite=True)
    return directory


def test_server_switches_models_without_a_failure_and_keeps_one_over_a_damaged_one(tmp_path, caplog):
    directory, metrics = save_model(tmp_path / "run", 12), ServerMetrics()
    host = ModelHost(directory, metrics)
    with start_server(Services(host, metrics)) as client, ThreadPoolExecutor() as pool:

        def count_answers():
            return len(client.post("/predict", json=QUERY).raise_for_status().json())

        old_count = count_answers()
        assert "saved reranker" in client.post("/predict", json=QUERY | {"with_paths": True}).json()["detail"]
        assert client.post("/predict", json=QUERY | {"probability": True}).status_code == 422
        shutil.rmtree(directory)
        host.reload_if_changed()
        assert (count_answers(), client.get("/health").json()["stale"]) == (old_count, True)

        weights = next(save_model(directory, 15).glob("weights-*"))
        content = weights.read_bytes()
        weights.write_bytes(content[:-8])
        host.reload_if_changed()
        assert (count_answers(), client.get("/health").json()["stale"]) == (old_count, True)
        assert "Still serving" in caplog.text

        with host.watch_directory():
            switch = pool.submit(wait_until, lambda: count_answers() == old_count + 3, 200)
            weights.write_bytes(content)  # the copy completes, and the manifest does not change
            switch.result()
        assert not client.get("/health").json()["stale"]
        assert 'torsor_model_reloads_total{outcome="switched"} 1' in client.get("/metrics").text


def is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0


def test_command_reads_the_token_and_finishes_a_request_after_sigterm(tmp_path):
    command = [sys.executable, "-m", "torsor", "serve", save_model(tmp_path / "run", 12), "--port", "0"]
    environment = os.environ | {"TORSOR_TOKEN": TOKEN}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            match = next(filter(None, (re.search(r"http://127.0.0.1:(\d+)", line) for line in process.stderr)))
            port, body = int(match[1]), json.dumps(QUERY).encode()
            assert httpx.get(f"{match[0]}/model", timeout=60, trust_env=False).status_code == 401
            headers = f"Authorization: Bearer {TOKEN}\r\nExpect: 100-continue\r\n"
            with send_partial_request(port, len(body), headers) as connection:
                assert connection.recv(100).startswith(b"HTTP/1.1 100")
                process.send_signal(signal.SIGTERM)
                wait_until(lambda: not is_listening(port))
                connection.sendall(body)
                response = connection.makefile("rb").read()
            assert json.loads(response.partition(b"\r\n\r\n")[2])[0]["rank"] == 1
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


@pytest.mark.parametrize(("is_port_taken", "message"), [(True, "Cannot listen on"), (False, "absent")])
def test_command_reports_a_taken_port_or_a_missing_model(tmp_path, capsys, is_port_taken, message):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1] if is_port_taken else 0
        status, _, stderr = run_command(capsys, "serve", tmp_path / "absent", "--port", port)
    assert status == 1
    assert message in stderr
