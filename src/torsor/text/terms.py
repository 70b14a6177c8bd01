"""Splits text into terms, which are identified by 64-bit hashes."""

from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Bool, Int, UInt64

from torsor.graph.arrays import expand_ranges

# Han characters are terms by themselves, because Chinese and Japanese have no spaces between words.
_WORD_PATTERN = r"\p{Han}|[[\p{L}\p{N}\p{M}]--\p{Han}]+"
_SUFFIX_PATTERN = r"^(.{3,}?)(?:ing|ed|ly|e|y|ie)$"
_MAX_WORDS, _STEM_LENGTH = 128, 6
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Terms(NamedTuple):
    """Occurrences of terms."""

    rows: Int[np.ndarray, " occurrences"]  # the index of the text
    hashes: UInt64[np.ndarray, " occurrences"]
    positions: Int[np.ndarray, " occurrences"]  # the index in its text of the first word or character

    def select(self, is_selected: Bool[np.ndarray, " occurrences"]) -> "Terms":
        """Return the occurrences for which `is_selected` is true."""
        return Terms(*(array[is_selected] for array in self))


def concatenate_terms(*parts: Terms) -> Terms:
    """Return the occurrences of all `parts`."""
    return Terms(*map(np.concatenate, zip(*parts, strict=True)))


def _split_text(texts: pl.Series) -> pl.Series:
    return texts.str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD_PATTERN).list.head(_MAX_WORDS)


def _locate_items(lengths: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    return expand_ranges(np.zeros(len(lengths), np.int64), lengths.cast(pl.Int64).to_numpy())


def extract_words(texts: pl.Series) -> tuple[Terms, Terms]:
    """Return the first words of `texts` in order, without a plural s, and the same occurrences as short stems."""
    lists = _split_text(texts)
    rows, positions = _locate_items(lists.list.len())
    words = lists.explode().drop_nulls().str.replace(r"^(.{3,})s$", "${1}")
    stems = words.str.replace(_SUFFIX_PATTERN, "${1}").str.slice(0, _STEM_LENGTH)
    return Terms(rows, words.hash().to_numpy(), positions), Terms(rows, stems.hash().to_numpy(), positions)


def extract_characters(texts: pl.Series) -> Terms:
    """Return the characters of `texts` in order, with one space before and after each word."""
    padded = " " + _split_text(texts).list.join(" ") + " "
    rows, positions = _locate_items(padded.str.len_chars())
    return Terms(rows, np.frombuffer("".join(padded).encode("utf-32-le"), "<u4").astype(np.uint64), positions)


def extract_ngrams(terms: Terms, length: int) -> Terms:
    """Return every run of `length` consecutive `terms` within one text."""
    count = max(len(terms.rows) - length + 1, 0)
    hashes = np.zeros(count, np.uint64)
    for offset in range(length):
        hashes = (hashes + terms.hashes[offset : offset + count]) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    ngrams = Terms(terms.rows[:count], hashes, terms.positions[:count])
    return ngrams.select(ngrams.rows == terms.rows[length - 1 :])
