"""Resolves the text that a user types to an id, and suggests alternatives when nothing matches."""

__lazy_modules__ = ["rapidfuzz"]

import bisect
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property

import polars as pl
import rapidfuzz

from torsor.errors import UnknownNameError, quote_text

_MAX_CACHED_LOOKUPS = 100_000
_MAX_SUGGESTIONS = 3
_MAX_AMBIGUOUS_OPTIONS = 5
_MAX_LISTED_RELATIONS = 12
_MAX_COMPARED_CHARACTERS = 200
_MIN_SUBSTRING_LENGTH = 4
_MIN_SIMILARITY = 60  # RapidFuzz's ratio, from 0 to 100


class EntityLookup:
    """Searches an entity table that is sorted by type and label. `type_starts` delimits each type's ids."""

    def __init__(self, entities: pl.DataFrame, types: Sequence[str], type_starts: Sequence[int]) -> None:
        self._entities, self._labels, self._types = entities, entities["label"], types
        self._type_starts = type_starts
        self._all_type_ids = tuple(range(len(type_starts) - 1))
        self._cache: dict[tuple[str, tuple[int, ...]], int] = {}

    def find_id(self, text: str, type_ids: tuple[int, ...], suggest: bool) -> int:
        """Return the id of the one entity of `type_ids` (any type if empty) that `text` identifies."""
        type_ids = type_ids or self._all_type_ids
        entity_id = self._cache.get((text, type_ids))
        if entity_id is None:
            matches = self._find_matches(text, type_ids)
            if len(matches) != 1:
                raise self._create_error(text, type_ids, matches, suggest)
            if len(self._cache) >= _MAX_CACHED_LOOKUPS:
                self._cache.clear()
            entity_id = self._cache[text, type_ids] = matches[0]
        return entity_id

    @cached_property
    def _names(self) -> "_NameIndex":
        return _NameIndex(self._entities["name"])

    def _get_type_id(self, entity_id: int) -> int:
        return bisect.bisect_right(self._type_starts, entity_id) - 1

    def _find_matches(self, text: str, type_ids: tuple[int, ...]) -> list[int]:
        return next(filter(None, self._iterate_matches(text, type_ids)), [])

    def _iterate_matches(self, text: str, type_ids: tuple[int, ...]) -> Iterator[list[int]]:
        """Yield the matches by label, by `type:label` and by name, in order of precedence."""
        normalized = _normalize_text(text)
        for label in (text, normalized):
            yield [match for type_id in type_ids for match in self._find_label(label, type_id)]
        # Types and labels may contain colons, so each type is tried as a prefix.
        yield [
            match
            for type_id, type_name in enumerate(self._types)
            if type_id in type_ids and normalized.startswith(f"{type_name}:")
            for match in self._find_label(normalized[len(type_name) + 1 :], type_id)
        ]
        yield [match for match in self._names.find_ids(normalized) if self._get_type_id(match) in type_ids]

    def _find_label(self, label: str, type_id: int) -> list[int]:
        start, stop = self._type_starts[type_id : type_id + 2]
        index = bisect.bisect_left(self._labels, label, start, stop)
        return [index] if index < stop and self._labels[index] == label else []

    def _create_error(
        self, text: str, type_ids: tuple[int, ...], matches: list[int], suggest: bool
    ) -> UnknownNameError:
        if matches:
            rows = self._entities[matches[:_MAX_AMBIGUOUS_OPTIONS]].iter_rows()
            options = [f"{type_name}:{label}" if type_name else label for label, _, type_name in rows]
            message = (
                f"{quote_text(text)} matches {len(matches)} entities. Write one, such as {_join_options(options)}."
            )
            return UnknownNameError(message, options)
        message = f"Unknown entity {quote_text(text)}."
        if type_ids != self._all_type_ids and (others := self._find_matches(text, self._all_type_ids)):
            actual = " or ".join(sorted({self._types[self._get_type_id(match)] for match in others}))
            expected = " or ".join(self._types[type_id] for type_id in type_ids)
            message = f"{quote_text(text)} is an entity of type {actual}, but type {expected} is expected here."
        if not suggest:
            return UnknownNameError(message)
        tables = [self._entities[self._type_starts[index] : self._type_starts[index + 1]] for index in type_ids]
        suggestions = _find_suggestions(_normalize_text(text), pl.concat(tables))
        return UnknownNameError(message + _format_suggestions(suggestions), suggestions)


class RelationLookup:
    """Searches a relation table by label, then by name or label in any letter case."""

    def __init__(self, relations: pl.DataFrame) -> None:
        self._relations = relations
        self._ids = {label: relation_id for relation_id, label in enumerate(relations["label"])}

    @cached_property
    def _indices(self) -> list["_NameIndex"]:
        return [_NameIndex(self._relations[column]) for column in ("name", "label")]

    def find_id(self, text: str) -> int:
        """Return the id of the one relation that `text` identifies."""
        if text in self._ids:
            return self._ids[text]
        normalized = _normalize_text(text)
        if normalized in self._ids:
            return self._ids[normalized]
        labels = self._relations["label"]
        matches: list[int] = next(filter(None, (index.find_ids(normalized) for index in self._indices)), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            options = list(labels[matches[:_MAX_AMBIGUOUS_OPTIONS]])
            raise UnknownNameError(
                f"{quote_text(text)} matches {len(matches)} relations. Write {_join_options(options)}.", options
            )
        suggestions = _find_suggestions(normalized, self._relations)
        known = f" Known: {', '.join(labels)}." if len(labels) <= _MAX_LISTED_RELATIONS else ""
        raise UnknownNameError(
            f"Unknown relation {quote_text(text)}.{_format_suggestions(suggestions)}{known}", suggestions
        )


class _NameIndex:
    """A sorted, case-insensitive index of each name and of each of its `|`-separated synonyms."""

    def __init__(self, names: pl.Series) -> None:
        name = pl.col("name")
        full_names = names.str.to_lowercase().to_frame("name").with_row_index("id").drop_nulls()
        synonyms = full_names.filter(name.str.contains("|", literal=True)).with_columns(name.str.split("|"))
        table = pl.concat([full_names, synonyms.explode("name").with_columns(name.str.strip_chars())]).sort("name")
        self._names, self._ids = table["name"].rechunk(), table["id"].to_numpy()

    def find_ids(self, text: str) -> list[int]:
        key = text.lower()
        start, stop = bisect.bisect_left(self._names, key), bisect.bisect_right(self._names, key)
        return sorted(set(self._ids[start:stop].tolist()))


def _normalize_text(text: str) -> str:
    """Normalize `text` as the readers do. Undecodable bytes from a terminal become question marks."""
    return unicodedata.normalize("NFC", text.strip().encode(errors="replace").decode())


def _join_options(options: Sequence[str]) -> str:
    return " or ".join(map(quote_text, options))


def _format_suggestions(suggestions: Sequence[str]) -> str:
    return f" Did you mean {_join_options(suggestions)}?" if suggestions else ""


def _find_suggestions(text: str, table: pl.DataFrame) -> list[str]:
    """Return the labels and names of `table` that contain `text`, shortest first, then those spelled most like it."""
    if not text:
        return []
    key = text[:_MAX_COMPARED_CHARACTERS].lower()
    known = pl.concat([table["label"], table["name"].drop_nulls().alias("label")])
    lowercase = known.str.to_lowercase()
    if (lowercase == key).any():
        return [known.filter(lowercase == key)[0]]
    containing = (
        known.filter(lowercase.str.contains(key, literal=True)) if len(key) >= _MIN_SUBSTRING_LENGTH else known[:0]
    )
    shortest = containing.to_frame().sort(pl.col("label").str.len_chars(), "label")["label"].head(_MAX_SUGGESTIONS - 1)
    similar = rapidfuzz.process.extract(
        key, lowercase.to_list(), scorer=rapidfuzz.fuzz.ratio, limit=_MAX_SUGGESTIONS, score_cutoff=_MIN_SIMILARITY
    )
    return list(dict.fromkeys([*shortest, *(known[index] for _, _, index in similar)]))[:_MAX_SUGGESTIONS]
