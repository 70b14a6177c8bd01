"""Lexical similarity measures between entities, each the inner product of two sparse term vectors."""

from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse
from jaxtyping import Float, Int

from torsor.graph import Vocabulary
from torsor.graph.triples import find_run_starts
from torsor.text.documents import select_documents
from torsor.text.terms import Terms, concatenate_terms, extract_characters, extract_ngrams, extract_words

_MAX_TERMS_PER_ENTITY = 48
_MAX_PHRASE_WORDS = 6
_NAME_WEIGHT = 1.5  # of a word in the name, against one in the description


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row form."""

    offsets: Int[np.ndarray, " rows+1"]
    columns: Int[np.ndarray, " entries"]
    weights: Float[np.ndarray, " entries"]


class TermMatrix(NamedTuple):
    """The weights of terms in entities. Term ids rise with frequency."""

    by_entity: SparseRows  # the rarest term first
    by_term: SparseRows  # the inverted index, with the largest weight first


class Measure(NamedTuple):
    """The similarity of entity a to entity b is the inner product of row a of `left` and row b of `right`."""

    left: TermMatrix
    right: TermMatrix

    def transpose(self) -> "Measure":
        """Return the measure with its arguments exchanged."""
        return Measure(self.right, self.left)


class LexicalIndex(NamedTuple):
    """The measures of one vocabulary. They depend on no triple and have no fitted parameter."""

    words: Measure  # TF-IDF cosine of the stems of name and description
    spelling: Measure  # TF-IDF cosine of the names' character 3-grams and 4-grams
    mention: Measure  # a's description contains b's whole name, weighted by how early
    partial_mention: Measure  # a's description contains stems of b's name, weighted by how early and how rare
    name_overlap: Measure  # the IDF-weighted fraction of b's name that is in a's name


class _WeightedTerms(NamedTuple):
    terms: Terms
    weights: Float[np.ndarray, " occurrences"]


def build_lexical_index(vocabulary: Vocabulary) -> LexicalIndex:
    """Index the names and descriptions of `vocabulary`, in time linear in their length apart from sorting."""
    documents, count = select_documents(vocabulary), vocabulary.n_entities
    aliases = documents.select(pl.col("name").str.split("|")).with_row_index().explode("name").drop_nulls()
    alias_words, alias_stems = extract_words(aliases["name"])
    alias_owners = aliases["index"].to_numpy().astype(np.int64)
    name_stems = alias_stems._replace(rows=alias_owners[alias_stems.rows])
    words, stems = extract_words(documents["description"])

    all_stems = concatenate_terms(name_stems, stems)
    name_rarities, rarities = np.split(_compute_rarities(all_stems, count), [len(name_stems.rows)])
    # Position counts information rather than words, so that a list of stop words is not needed.
    preceding = np.cumsum(rarities**2) - rarities**2
    earliness = 1 / (1 + 2 * (preceding - preceding[np.arange(len(preceding)) - stems.positions]))

    name_phrases, phrases = _find_phrases(alias_words, words)
    name_phrases = name_phrases._replace(rows=alias_owners[name_phrases.rows])
    phrase_starts = np.searchsorted(words.rows, phrases.rows) + phrases.positions
    phrase_rarities = _compute_rarities(concatenate_terms(name_phrases, phrases), count)[: len(name_phrases.rows)]

    characters = extract_characters(documents["name"])
    ngrams = concatenate_terms(extract_ngrams(characters, 3), extract_ngrams(characters, 4))
    name_totals = np.bincount(name_stems.rows, name_rarities, count)
    name_fractions = _WeightedTerms(name_stems, name_rarities / name_totals[name_stems.rows])
    stem_weights = np.concatenate([_NAME_WEIGHT * name_rarities, rarities])
    return LexicalIndex(
        words=_create_cosine_measure(_WeightedTerms(all_stems, stem_weights), count),
        spelling=_create_cosine_measure(_WeightedTerms(ngrams, _compute_rarities(ngrams, count)), count),
        mention=_create_measure(
            _WeightedTerms(phrases, earliness[phrase_starts]), _WeightedTerms(name_phrases, phrase_rarities), count
        ),
        partial_mention=_create_measure(_WeightedTerms(stems, rarities * np.sqrt(earliness)), name_fractions, count),
        name_overlap=_create_measure(_WeightedTerms(name_stems, np.ones_like(name_rarities)), name_fractions, count),
    )


def _compute_rarities(terms: Terms, entity_count: int) -> Float[np.ndarray, " occurrences"]:
    """Return the inverse document frequency of each occurrence's term, scaled to (0, 1]."""
    frame = pl.DataFrame({"row": terms.rows, "term": terms.hashes})
    frequencies = frame.select(pl.col("row").n_unique().over("term"))["row"].to_numpy()
    return np.log((entity_count + 1) / frequencies) / np.log(entity_count + 1)


def _find_phrases(name_words: Terms, words: Terms) -> tuple[Terms, Terms]:
    """Return each name as one term, and the occurrences of those terms among `words`."""
    name_lengths, names, occurrences = np.bincount(name_words.rows), [], []
    for length in range(1, _MAX_PHRASE_WORDS + 1):
        names.append(extract_ngrams(name_words.select(name_lengths[name_words.rows] == length), length))
        ngrams = extract_ngrams(words, length)
        occurrences.append(
            ngrams.select(pl.Series(ngrams.hashes).is_in(pl.Series(names[-1].hashes).implode()).to_numpy())
        )
    return concatenate_terms(*names), concatenate_terms(*occurrences)


def _number_terms(*parts: _WeightedTerms) -> tuple[list[np.ndarray], int]:
    """Return the term id of every occurrence of each of `parts`, and the number of terms."""
    _, ids, counts = np.unique(np.concatenate([part.terms.hashes for part in parts]), False, True, True)
    ranks = np.argsort(np.argsort(counts, kind="stable"))
    return np.split(ranks[ids], np.cumsum([len(part.weights) for part in parts])[:-1]), len(counts)


def _create_measure(left: _WeightedTerms, right: _WeightedTerms, entity_count: int) -> Measure:
    ids, term_count = _number_terms(left, right)
    matrices = (_merge_occurrences(*pair, (entity_count, term_count)) for pair in zip((left, right), ids, strict=True))
    return Measure(*map(_index_matrix, matrices))


def _create_cosine_measure(occurrences: _WeightedTerms, entity_count: int) -> Measure:
    (ids,), term_count = _number_terms(occurrences)
    matrix = _merge_occurrences(occurrences, ids, (entity_count, term_count))
    matrix.data /= np.sqrt(np.bincount(matrix.row, matrix.data**2, entity_count))[matrix.row]
    indexed = _index_matrix(matrix)
    return Measure(indexed, indexed)


def _order_by_weight(keys: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the order of rising `keys` and then falling positive `weights`. A float's bits order as its value."""
    return np.argsort((keys.astype(np.int64) << 31) - weights.astype(np.float32).view(np.int32), kind="stable")


def _merge_occurrences(occurrences: _WeightedTerms, ids: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.coo_array:
    """Give each term the largest weight among its occurrences in an entity, and keep each entity's heaviest terms."""
    keys = occurrences.terms.rows * shape[1] + ids
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(find_run_starts(keys[order]))
    rows, ids = occurrences.terms.rows[order[starts]], ids[order[starts]]
    weights = np.maximum.reduceat(occurrences.weights[order], starts)
    is_kept = np.empty(len(rows), bool)
    is_kept[_order_by_weight(rows, weights)] = (
        np.arange(len(rows)) - np.searchsorted(rows, rows) < _MAX_TERMS_PER_ENTITY
    )
    return scipy.sparse.coo_array((weights[is_kept], (rows[is_kept], ids[is_kept])), shape)


def _index_matrix(matrix: scipy.sparse.coo_array) -> TermMatrix:
    """Compress `matrix`, whose entries are sorted by row and column, along both axes."""

    def compress(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, row_count: int) -> SparseRows:
        offsets = np.append(0, np.cumsum(np.bincount(rows, minlength=row_count)))
        return SparseRows(offsets, columns.astype(np.int32), weights.astype(np.float32))

    order = _order_by_weight(matrix.col, matrix.data)
    return TermMatrix(
        compress(matrix.row, matrix.col, matrix.data, matrix.shape[0]),
        compress(matrix.col, matrix.row[order], matrix.data[order], matrix.shape[1]),
    )
