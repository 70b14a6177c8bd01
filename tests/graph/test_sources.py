import errno
import hashlib
import io
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from graph_helpers import (
    TRIPLES,
    compress_gzip,
    create_ogb_files,
    create_ogb_split,
    create_tar,
    create_torch_file,
    create_zip,
    format_tsv,
    get_contents,
    get_triples,
    write_file,
)

from torsor.errors import OutputError, TorsorError
from torsor.graph import load_graph
from torsor.graph.sources import builtin, ogb
from torsor.io import downloads

FILES = {
    "train.txt": format_tsv(TRIPLES[:2]),
    "valid.txt": format_tsv(TRIPLES[2:3]),
    "test.txt": format_tsv(TRIPLES[3:]),
}
ARCHIVE = compress_gzip(create_tar(FILES))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORSOR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(monkeypatch):
    """Serves `body`, claiming `length` bytes, at the addresses of `umls` and `ogbl-biokg`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200)
            self.send_header("Content-Length", str(server.length or len(server.body)))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.length, server.requests = ARCHIVE, None, 0
    address = f"http://127.0.0.1:{server.server_port}"
    local_downloads = {
        "umls": [downloads.Download(f"{address}/umls.tar.gz", hashlib.sha256(ARCHIVE).hexdigest())],
        "ogbl-biokg": [downloads.Download(f"{address}/biokg.zip", None)],
    }
    monkeypatch.setattr(builtin, "DOWNLOADS", local_downloads)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_download_is_cached_until_checksum_changes(server, cache):
    assert get_triples(load_graph("UMLS"), "test") == get_triples(load_graph("umls"), "test") == TRIPLES[3:]
    assert server.requests == 1
    write_file(cache, "umls/umls.tar.gz", compress_gzip(create_tar(FILES | {"test.txt": "a\tr\tb\n"})))
    assert (get_triples(load_graph("umls"), "test"), server.requests) == (TRIPLES[3:], 2)


@pytest.mark.parametrize(
    ("name", "body", "length", "message"),
    [
        ("umls", ARCHIVE[:50], len(ARCHIVE), "Could not download"),
        ("umls", compress_gzip(create_tar({"train.txt": "a\tr\tb\n"})), None, "not the expected file"),
        ("ogbl-biokg", b"<html>Please log in</html>", None, "not the expected file"),
        ("ogbl-biokg", bytes(2**20), 10**12, "TORSOR_MAX_UNPACKED_GB"),
    ],
    ids=["interrupted", "altered", "a login page", "too large"],
)
def test_failed_download_is_not_cached(server, cache, name, body, length, message):
    server.body, server.length = body, length
    with pytest.raises(TorsorError, match=message):
        load_graph(name)
    assert list((cache / name).iterdir()) == []


@pytest.mark.parametrize("failing_function", ["torsor.io.downloads._stream_to_file", "shutil.copyfileobj"])
def test_full_disk_is_not_reported_as_a_bad_download_or_archive(server, monkeypatch, failing_function):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(failing_function, raise_disk_full)
    with pytest.raises(OutputError, match=r"Cannot write .*No space left"):
        load_graph("umls")


def test_offline_error_names_url_and_directory(server, cache, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(downloads.requests, "get", raise_connection_error)
    with pytest.raises(TorsorError) as raised:
        load_graph("umls")
    assert f"/umls.tar.gz manually into {cache / 'umls'}." in str(raised.value)
    write_file(cache, "umls/umls.tar.gz", ARCHIVE)
    assert get_triples(load_graph("umls"), "valid") == TRIPLES[2:3]


def test_path_takes_precedence_over_builtin_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TorsorError, match="Did you mean 'animals'"):
        load_graph("animal")
    write_file(tmp_path, "animals/train.tsv", format_tsv(TRIPLES))
    assert get_triples(load_graph("animals")) == sorted(TRIPLES)
    assert not load_graph("animals").is_split


def test_directory_and_archives_load_same_graph(tmp_path):
    for name, text in zip(("Train.tsv", "dev.tsv", "test_triples.tsv"), FILES.values(), strict=True):
        write_file(tmp_path, f"directory/{name}", text)
    wrapped = {f"data/graph/{name}": text for name, text in FILES.items()} | {"__MACOSX/._x": "", "README.txt": "Hi"}
    for name, content in {"a.tar.gz": ARCHIVE, "a.tgz": ARCHIVE, "a.zip": create_zip(wrapped)}.items():
        assert get_contents(load_graph(write_file(tmp_path, name, content))) == get_contents(
            load_graph(tmp_path / "directory")
        )
    assert get_triples(
        load_graph(write_file(tmp_path, "one.zip", create_zip({"mine.tsv": format_tsv(TRIPLES)})))
    ) == sorted(TRIPLES)
    write_file(tmp_path, "directory/train.csv", "a,r,b")
    with pytest.raises(TorsorError, match=r"both Train\.tsv and train\.csv"):
        load_graph(tmp_path / "directory")


def test_unreadable_split_raises(tmp_path):
    write_file(tmp_path, "train.tsv", format_tsv(TRIPLES))
    write_file(tmp_path, "test.tsv.zst", "")
    with pytest.raises(TorsorError, match="seems to be the test split"):
        load_graph(tmp_path)


@pytest.mark.parametrize(("suffix", "pack"), [(".zip", create_zip), (".tar", create_tar)])
def test_archive_path_traversal_is_rejected(tmp_path, monkeypatch, suffix, pack):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    for name in ("../escaped", "a/../../escaped", "..\\escaped", str(tmp_path / "escaped")):
        with pytest.raises(TorsorError, match="not a relative path inside"):
            load_graph(write_file(tmp_path, f"a{suffix}", pack(FILES | {name: "x"})))
    assert list(tmp_path.rglob("*escaped")) == []


def test_archive_link_is_rejected(tmp_path):
    link, buffer = tarfile.TarInfo("train.txt"), io.BytesIO()
    link.type, link.linkname = tarfile.SYMTYPE, str(write_file(tmp_path, "private.tsv", format_tsv(TRIPLES)))
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(link)
    with pytest.raises(TorsorError, match="link"):
        load_graph(write_file(tmp_path, "a.tar", buffer.getvalue()))


def test_decompression_limits_are_enforced(tmp_path, monkeypatch):
    with pytest.raises(TorsorError, match="250 times its size"):
        load_graph(write_file(tmp_path, "bomb.tsv.gz", compress_gzip(b"\n" * 2**22) * 100))
    monkeypatch.setenv("TORSOR_MAX_UNPACKED_GB", "0.00002")
    big = {"train.txt": "a\tr\tb\n" * 10_000}
    for name, content in {
        "a.zip": create_zip(big),
        "a.tgz": compress_gzip(create_tar(big)),
        "a.gz": compress_gzip(big["train.txt"]),
    }.items():
        with pytest.raises(TorsorError, match="TORSOR_MAX_UNPACKED_GB"):
            load_graph(write_file(tmp_path, name, content))


@pytest.mark.parametrize(
    ("container", "protocol", "types"),
    [
        ("legacy", 2, list),
        ("zip", 2, np.array),
        ("zip", 4, lambda names: np.array(names, object)),
        ("legacy", 3, lambda names: list(np.array(names))),
    ],
)
def test_ogb_ids_are_local_to_their_type(server, tmp_path, container, protocol, types):
    head_neg = np.asfortranarray(create_ogb_split()["head_neg"].astype(">i4"))
    files = create_ogb_files(create_torch_file(create_ogb_split(types, head_neg=head_neg), container, protocol))
    server.body = create_zip(files)
    for name, content in files.items():
        write_file(tmp_path, f"unpacked/{name}", content)
    for source in ("ogbl-biokg", tmp_path / "unpacked", tmp_path / "unpacked" / "biokg"):
        graph = load_graph(source)
        assert graph.vocabulary.entities["label"].to_list() == ["a", "z", "a", "b", "c"]
        assert get_triples(graph, "test") == [("c", "treats", "a"), ("b", "interacts", "c")]
        assert graph.test[:, 2].tolist() == [0, 4]
        assert graph.stored_negatives["valid"].rows("head", 0, 2).tolist() == [[2, 3], [4, 2]]
        assert graph.stored_negatives["test"].rows("tail", 1, 2).tolist() == [[2, 3]]


def test_ogb_cache_is_reused_and_rebuilt_if_corrupt(tmp_path, cache, monkeypatch):
    path = write_file(tmp_path, "biokg.zip", create_zip(create_ogb_files(create_torch_file(create_ogb_split()))))
    expected = get_contents(load_graph(path))
    (stored,) = cache.rglob("test.npy")
    stored.write_bytes(stored.read_bytes()[:-4] + bytes(4))
    assert get_contents(load_graph(path)) == expected
    monkeypatch.delattr(ogb, "convert_data_set")
    assert get_contents(load_graph(path)) == expected


def test_pickle_with_other_global_is_rejected(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for container, protocol in (("legacy", 2), ("zip", 4)):
        files = create_ogb_files(create_torch_file(create_ogb_split(head=DirectoryCreator()), container, protocol))
        with pytest.raises(TorsorError, match=r"train\.pt in .* was rejected: it requires '\w+\.mkdir'"):
            load_graph(write_file(tmp_path, "biokg.zip", create_zip(files)))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "changes",
    [
        {"tail": np.array([2, 0])},
        {"head_neg": np.array([[1, -1], [0, 1]])},
        {"relation": np.array([0, 2])},
        {"head": np.array([0.0, 2.0])},
        {"tail_neg": np.array([[0, 0]])},
        {"head_type": ["drug", "gene"]},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_inconsistent_ogb_split_raises(tmp_path, changes):
    with pytest.raises(TorsorError, match="cannot be read as an OGB data set: a split"):
        load_graph(
            write_file(
                tmp_path, "biokg.zip", create_zip(create_ogb_files(create_torch_file(create_ogb_split(**changes))))
            )
        )


def test_wikikg2_ids_map_to_wikidata_labels(tmp_path):
    split = {key: value for key, value in create_ogb_split().items() if not key.endswith("_type")}
    tables = {
        "raw/num-node-list": "3\n",
        "mapping/nodeidx2entityid": "node idx,entity id\n0,Q9\n1,Q10\n2,Q5\n",
        "mapping/reltype2relid": "reltype,rel id\n0,P31\n1,P279\n",
    }
    files = {f"wikikg-v2/{name}.csv.gz": compress_gzip(text) for name, text in tables.items()}
    files |= {f"wikikg-v2/split/time/{name}.pt": create_torch_file(split) for name in ("train", "valid", "test")}
    paths = [write_file(tmp_path, name, content) for name, content in files.items()]
    for source in (write_file(tmp_path, "a.zip", create_zip(files)), tmp_path / "wikikg-v2"):
        graph = load_graph(source)
        assert get_triples(graph, "test") == [("Q9", "P31", "Q10"), ("Q5", "P279", "Q9")]
        negatives = graph.stored_negatives["test"].rows("head", 0, 2)
        assert graph.vocabulary.entities["label"].to_numpy()[negatives].tolist() == [["Q10", "Q5"], ["Q9", "Q10"]]
    assert set(graph.source_paths) == set(paths)


def test_source_paths_list_archive_and_entity_table(tmp_path):
    paths = write_file(tmp_path, "a.tgz", ARCHIVE), write_file(tmp_path, "names.tsv", "ulcer\tUlcer\n")
    assert load_graph(paths[0], entities=paths[1]).source_paths == paths
