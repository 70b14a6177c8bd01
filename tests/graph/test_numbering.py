import polars as pl

from torsor.graph import numbering


def test_factorize_rows_resolves_hash_collisions(monkeypatch):
    compute_hashes = numbering.compute_row_hashes
    monkeypatch.setattr(numbering, "compute_row_hashes", lambda rows, seed: compute_hashes(rows, seed) >> 61 << 61)
    rows = pl.DataFrame({"label": [str(i % 50) for i in range(300)], "type": [None, "a", "b"] * 100})
    distinct, codes = numbering.factorize_rows(rows)
    assert len(distinct) == 150
    assert distinct[codes].equals(rows)
