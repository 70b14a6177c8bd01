"""Resolves a table of triples or queries to ids."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from torsor.embeddings.model import EmbeddingModel
from torsor.errors import InvalidArgumentError, TorsorError, quote_text
from torsor.graph import read_triples
from torsor.graph.queries import Ids, Triples
from torsor.inference.labels import (
    OPEN_SLOT,
    ROLES,
    UNKNOWN_ID,
    find_type_id,
    format_type_mismatch,
    get_role_types,
    has_valid_answer_type,
)

STATUS_OK = "ok"


class ResolvedTable(NamedTuple):
    """A table's rows as text and as ids, with `STATUS_OK` or the cause of the failure for each row."""

    rows: pl.DataFrame
    triples: Triples
    statuses: np.ndarray

    def restore_unresolved_rows(self, frame: pl.DataFrame, index_column: str, row_indices: Ids) -> pl.DataFrame:
        """Return `frame` with a `status` column, and with the unresolved rows among `row_indices` in their positions.

        The `index_column` of `frame` holds the index of each result's input row.
        """
        unresolved = row_indices[self.statuses[row_indices] != STATUS_OK]
        restored = self.rows[unresolved].with_columns(
            pl.Series(index_column, unresolved, frame.schema[index_column]),
            status=pl.Series(self.statuses[unresolved].tolist(), dtype=pl.String),
        )
        merged = pl.concat([frame.with_columns(status=pl.lit(STATUS_OK)), restored], how="diagonal")
        return merged.sort(index_column, maintain_order=True).select(*frame.columns, "status")


def resolve_table(
    embedding: EmbeddingModel, source: Any, *, open_slots: bool = False, keep_unknown: bool = False
) -> ResolvedTable:
    """Read `source` and resolve each entity among the types that its row's relation takes.

    Args:
        embedding: The model whose vocabulary and types apply.
        source: Anything that `read_triples` accepts.
        open_slots: Whether a question mark stands for `OPEN_SLOT`.
        keep_unknown: Give an unresolved or ill-typed row a status in place of raising.

    Raises:
        TorsorError: A row does not resolve. The message starts with its number, from 1.
    """
    rows = read_triples(source)
    table = ResolvedTable(rows, np.full((len(rows), 3), UNKNOWN_ID, np.int32), np.full(len(rows), STATUS_OK, object))
    for role in ("relation", "head", "tail"):
        _resolve_column(embedding, table, role, open_slots, keep_unknown)
    complete = np.flatnonzero(table.triples.min(1) >= 0)
    mismatched = complete[~has_valid_answer_type(embedding.graph, table.triples[complete])]
    if len(mismatched) and not keep_unknown:
        message = format_type_mismatch(embedding.vocabulary, table.triples[mismatched[0]])
        raise InvalidArgumentError(f"Row {mismatched[0] + 1}: {message}")
    table.statuses[mismatched] = "wrong tail type"
    return table


def _resolve_column(
    embedding: EmbeddingModel, table: ResolvedTable, role: str, open_slots: bool, keep_unknown: bool
) -> None:
    ids = table.triples[:, ROLES.index(role)]
    cells = table.rows.select(label=role, given_type=pl.coalesce(pl.col(f"^{role}_type$"), pl.lit(None, pl.String)))
    cells = cells.with_columns(relation_id=table.triples[:, 1].copy()).with_row_index("row")
    matches = _match_labels(embedding, cells, role)
    ids[matches["row"].to_numpy()] = matches["id"].to_numpy()
    if open_slots:
        ids[(cells["label"] == "?").to_numpy()] = OPEN_SLOT
    # Names, `type:label` forms and errors take one lookup for each distinct cell.
    remaining = cells.filter(ids == UNKNOWN_ID).group_by("label", "given_type", "relation_id", maintain_order=True)
    for text, given_type, relation, row_indices in remaining.agg("row").iter_rows():
        try:
            ids[row_indices] = _resolve_cell(embedding, role, text, given_type, relation, not keep_unknown)
        except TorsorError as error:
            if not keep_unknown:
                error.args = (f"Row {row_indices[0] + 1}: {error}",)
                raise
            first_failures = [index for index in row_indices if table.statuses[index] == STATUS_OK]
            table.statuses[first_failures] = _describe_failure(embedding, role, text)


def _match_labels(embedding: EmbeddingModel, cells: pl.DataFrame, role: str) -> pl.DataFrame:
    """Return the `row` and `id` of each cell that equals exactly one label of a permitted type."""
    vocabulary = embedding.vocabulary
    known = vocabulary.relations if role == "relation" else vocabulary.entities
    matches = cells.join(known.with_row_index("id"), on="label")
    if role != "relation" and vocabulary.typed:
        permitted = [
            (relation, vocabulary.types[type_id])
            for relation in cells["relation_id"].unique()
            for type_id in get_role_types(embedding, relation, role) or range(len(vocabulary.types))
        ]
        permitted_types = pl.DataFrame(permitted, {"relation_id": pl.Int32, "type": pl.String}, orient="row")
        matches = matches.join(permitted_types, on=["relation_id", "type"], how="semi")
        matches = matches.filter(pl.coalesce("given_type", "type") == pl.col("type"))
    return matches.unique("row", keep="none")


def _resolve_cell(
    embedding: EmbeddingModel, role: str, text: str, given_type: str | None, relation: int, suggestions: bool
) -> int:
    vocabulary = embedding.vocabulary
    if role == "relation":
        return vocabulary.find_relation_id(text)
    type_ids = get_role_types(embedding, relation, role)
    if given_type is not None and vocabulary.typed:
        type_id = find_type_id(vocabulary, given_type)
        if type_ids is not None and type_id not in type_ids:
            label = quote_text(vocabulary.relations["label"][relation])
            expected = " or ".join(quote_text(vocabulary.types[index]) for index in type_ids)
            raise InvalidArgumentError(f"{label} takes a {role} of type {expected}, got {quote_text(given_type)}.")
        type_ids = [type_id]
    return vocabulary.find_entity_id(text, type_ids, suggestions=suggestions)


def _describe_failure(embedding: EmbeddingModel, role: str, text: str) -> str:
    if role != "relation" and embedding.vocabulary.typed:
        with contextlib.suppress(TorsorError):
            embedding.vocabulary.find_entity_id(text, suggestions=False)
            return f"wrong {role} type"
    return f"unknown {role}"
