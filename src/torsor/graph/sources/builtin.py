"""The built-in graphs. One is bundled, and the others are downloaded on first use."""

from pathlib import Path

from torsor.io.cache import get_cache_directory
from torsor.io.downloads import Download, fetch_files

_CONVE = "https://github.com/TimDettmers/ConvE/raw/master"
_CODEX = "https://raw.githubusercontent.com/tsafavi/codex/master/data/triples/codex-s"
_CODEX_CHECKSUMS = {
    "train": "64f93b7f314f3936a6f65739721429db3f6a7c8f5a1e1104ec3bb544f7434f59",
    "valid": "3831c0e57daef03c3a18cdd1a72e370b496f696c5218883d35c7d2ab8a6a772c",
    "test": "27127fcb34688c4778e88a39ef3c9b540807da846021e9d9685660ac1838aca1",
    "valid_negatives": "c1d84860d6ee786419f1f118d0e9479c6614283b3e267afc158734389036901f",
    "test_negatives": "d3fb32c41f3be26d09484ace571965806f1ade0ca712551b0de684c283cdbb22",
}
DOWNLOADS = {
    "wn18rr": [Download(f"{_CONVE}/WN18RR.tar.gz", "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060")],
    "fb15k-237": [
        Download(f"{_CONVE}/FB15k-237.tar.gz", "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8")
    ],
    "umls": [Download(f"{_CONVE}/umls.tar.gz", "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd")],
    "codex-s": [Download(f"{_CODEX}/{name}.txt", sha256) for name, sha256 in _CODEX_CHECKSUMS.items()],
    # OGB publishes no checksum. The zip's CRCs detect corruption, and nothing in it is executed.
    "ogbl-biokg": [Download("http://snap.stanford.edu/ogb/data/linkproppred/biokg.zip", None)],
    "ogbl-wikikg2": [Download("http://snap.stanford.edu/ogb/data/linkproppred/wikikg-v2.zip", None)],
}
BUILTIN_NAMES = ("animals", *DOWNLOADS)


def find_builtin_name(text: str) -> str | None:
    """Return the built-in name that equals `text`, ignoring letter case, hyphens and underscores, or None."""
    deletions = str.maketrans("", "", "-_")
    return next(
        (name for name in BUILTIN_NAMES if name.translate(deletions) == text.lower().translate(deletions)), None
    )


def fetch_builtin_graph(name: str) -> Path:
    """Return the archive or directory of the built-in graph `name`, or raise `DataError` if its download fails."""
    if name == "animals":
        return Path(__file__).with_name("animals")
    directory, downloads = get_cache_directory() / name, DOWNLOADS[name]
    fetch_files(downloads, directory)
    return directory if len(downloads) > 1 else directory / downloads[0].file_name
