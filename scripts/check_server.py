"""Starts `torsor serve` on loopback, and checks its reranked answers and the files of the Explorer.

    python scripts/check_server.py MODEL PREDICTIONS

PREDICTIONS is the output of `torsor predict MODEL --head HEAD --relation RELATION --json`.
"""

import json
import re
import subprocess
import sys
import threading
import urllib.parse
import urllib.request
from pathlib import Path

TIMEOUT_SECONDS = 300
STATIC_REFERENCE = re.compile(r"""(?:(?:src|href)=|from |import\()["']((?:static|\.)/[^"']+)""")


def fetch_text(url: str, body: object = None) -> str:
    """Return the response to a GET request, or to a POST of `body` as JSON. No proxy is used."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.read().decode()


def fetch_explorer_files(root_url: str) -> set[str]:
    """Fetch the page and every file that it references or imports, and return their URLs."""
    pending, fetched = {root_url}, set()
    while pending:
        fetched.add(url := pending.pop())
        pending |= {urllib.parse.urljoin(url, path) for path in STATIC_REFERENCE.findall(fetch_text(url))} - fetched
    return fetched


def check_server(url: str, expected: list[dict[str, object]]) -> None:
    query = {"head": expected[0]["head"], "relation": expected[0]["relation"], "top": len(expected)}
    answers = json.loads(fetch_text(f"{url}predict", query))
    assert "embedding_score" in answers[0], f"The reranker is not in use: {answers[0]}"
    assert [row["tail"] for row in answers] == [row["tail"] for row in expected], (answers, expected)
    urls = fetch_explorer_files(url)
    assert any("cytoscape" in url for url in urls), f"The Explorer's imports were not followed: {urls}"
    print(f"The server returned the reranked answers and {len(urls)} files of the Explorer.")


def main(model: str, predictions: str) -> None:
    command = [sys.executable, "-m", "torsor", "serve", model, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        timer = threading.Timer(TIMEOUT_SECONDS, server.kill)
        timer.start()
        try:
            for line in server.stderr or ():
                print(line, end="", file=sys.stderr)
                if match := re.search(r"http://127\.0\.0\.1:\d+/", line):
                    break
            else:
                sys.exit("The server exited before it listened.")
            check_server(match[0], json.loads(Path(predictions).read_text()))
        finally:
            server.terminate()
            print(server.communicate()[1], end="", file=sys.stderr)
            timer.cancel()
    assert server.returncode == 0, f"The server exited with status {server.returncode} on SIGTERM."


if __name__ == "__main__":
    main(*sys.argv[1:])
