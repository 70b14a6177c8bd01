"""Assembly of a graph from the sources of its tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from torsor.errors import DataError
from torsor.graph.encode import encode_graph
from torsor.graph.graph import Graph
from torsor.graph.reading.entity_tables import ID_SPACE, merge_entity_tables, open_entity_table, read_entity_table
from torsor.graph.reading.formats.delimited import get_part_stem
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.plausibility import sample_rows
from torsor.graph.reading.raw_table import RawTable, format_cells
from torsor.graph.reading.roles import DEFAULT_RELATION, SIDES
from torsor.graph.reading.triple_tables import TripleTable, read_triple_table
from torsor.graph.reading.values import DEFAULT_WEIGHT
from torsor.graph.sources.directions import Undirected, apply_directions, expand_undirected_rows
from torsor.graph.sources.directories import TRIPLE_TABLES, GraphSources
from torsor.graph.sources.index_files import INDEXED_ROLES, read_index_file, replace_indices, uses_indices

_IGNORED_INDEX_FILE = "{}: ignored, since the triples have labels and not its indices."


def assemble_graph(sources: GraphSources, entities: Any, undirected: Undirected, options: ReaderOptions) -> Graph:
    """Read the tables in `sources` and encode them. The other parameters are those of `load_graph`."""
    assembler = _Assembler(sources, options)
    assembler.read_triples()
    assembler.apply_index_files()
    relations = assembler.read_relations()
    entity_table = assembler.read_entities(entities)
    splits, declared_undirected = expand_undirected_rows(assembler.splits, undirected, assembler.notes)
    graph = encode_graph(splits, entity_table, relations, assembler.notes)
    graph = replace(graph, source_paths=tuple(dict.fromkeys(path.absolute() for path in assembler.paths)))
    is_edge_list = not any(table.has_relation or "is_undirected" in table.triples.columns for table in assembler.tables)
    return apply_directions(graph, undirected, declared_undirected, is_edge_list)


@dataclass
class _Assembler:
    sources: GraphSources
    options: ReaderOptions
    tables: list[TripleTable] = field(default_factory=list)
    splits: dict[str, pl.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)

    def read_triples(self) -> None:
        for name in (name for name in TRIPLE_TABLES if name in self.sources.tables):
            files = self.sources.tables[name]
            options = replace(self.options, columns=self.options.columns or self.sources.columns.get(name))
            tables = [
                read_triple_table(
                    file,
                    options,
                    check_plausibility=name == "train",
                    # Neo4j takes the type of a file without a `:TYPE` column from its command line.
                    default_relation=get_part_stem(file) if len(files) > 1 else DEFAULT_RELATION,
                )
                for file in files
            ]
            self.tables += tables
            self.notes += [note for table in tables for note in table.notes]
            self.paths += [path for table in tables for path in table.paths]
            self.splits[name] = self._concatenate([table.triples for table in tables])
            if self.splits["train"].is_empty():
                skipped = "".join(f" {note}" for note in self.notes if "skipped" in note and "rows read" not in note)
                raise DataError(
                    f"{tables[0].source} contains no triples: expected rows of a head, a relation and a tail.{skipped}"
                )

    def apply_index_files(self) -> None:
        names = [name for name in INDEXED_ROLES if name in self.sources.tables]
        is_indexed = all(uses_indices(self.splits, INDEXED_ROLES[name]) for name in names)
        for name in names:
            (path,), roles = self.sources.tables[name], INDEXED_ROLES[name]
            self.paths.append(path)
            if is_indexed:
                mapping = read_index_file(path, self.sources.columns[name], self.options.encoding)
                self.splits = {key: replace_indices(rows, roles, mapping, path) for key, rows in self.splits.items()}
            self.notes.append(f"{path}: read for labels." if is_indexed else _IGNORED_INDEX_FILE.format(path))

    def read_relations(self) -> pl.DataFrame | None:
        labels = sample_rows(self.splits["train"])["relation"]
        files = self._open_files(self.sources.tables.get("relations", []))
        relations = _read_tables([*files, *(table.relations for table in self.tables if table.relations)], labels)
        if relations is None or "name" not in relations.columns:
            return None
        # DGL-KE writes `entities.tsv` and `relations.tsv` with its own indices beside triples of labels.
        has_all = {role: labels.is_in(relations[role].implode()).all() for role in ("label", "name")}
        if has_all["name"] and not has_all["label"] and relations["label"].str.contains(r"^\d+$").all():
            ignored = [*self.sources.tables.pop("entities", []), *self.sources.tables.get("relations", [])]
            self.paths += ignored
            self.notes += [_IGNORED_INDEX_FILE.format(path) for path in ignored]
            return None
        return relations.select("label", "name")

    def read_entities(self, requested: Any) -> pl.DataFrame | None:
        if isinstance(requested, str) and requested.lower() == "none":
            return None
        files = self._open_files(self.sources.tables.get("entities", []) if requested is None else [requested])
        sample = sample_rows(self.splits["train"])
        labels = pl.concat([sample["head"], sample["tail"]])
        entities = _read_tables(files, labels)
        embedded = _read_tables([table.entities for table in self.tables if table.entities], labels)
        if entities is not None:
            columns = format_cells([name for name in entities.columns if name != ID_SPACE])
            self.notes.append(
                f"{', '.join(table.source for table in files)}: read as the entity table, with {columns}."
            )
        if entities is None or embedded is None:
            entities = embedded if entities is None else entities
        else:
            is_overridden = pl.col("label").is_in(entities["label"].implode())
            shared = [name for name in embedded.columns if name in entities.columns and name != "label"]
            embedded = embedded.with_columns(pl.when(~is_overridden).then(name).alias(name) for name in shared)
            entities = pl.concat([entities, embedded], how="diagonal")
        if entities is None or ID_SPACE not in entities.columns:
            return entities
        self.splits = {name: _replace_id_spaces(triples, entities) for name, triples in self.splits.items()}
        return entities.drop(ID_SPACE)

    def _open_files(self, sources: Sequence[Any]) -> list[RawTable]:
        tables = [open_entity_table(source, self.options.encoding) for source in sources]
        self.paths += [path for table in tables for path in table.paths]
        return tables

    def _concatenate(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        if len(frames) == 1:
            return frames[0]
        if len({frame.schema.get("date") for frame in frames}) > 1:
            self.notes.append("The dates were ignored, since the files do not all have dates of one kind.")
            frames = [frame.drop("date", strict=False) for frame in frames]
        triples = pl.concat(frames, how="diagonal")
        return triples.with_columns(pl.selectors.by_name("weight", require_all=False).fill_null(DEFAULT_WEIGHT))


def _read_tables(tables: Sequence[RawTable], graph_labels: pl.Series) -> pl.DataFrame | None:
    frames = [frame for table in tables if len(frame := read_entity_table(table, graph_labels))]
    return merge_entity_tables(frames) if frames else None


def _replace_id_spaces(triples: pl.DataFrame, entities: pl.DataFrame) -> pl.DataFrame:
    """Replace the id spaces in the type columns of `triples` with the types of the nodes."""
    types = entities.select(ID_SPACE, "label", "type").unique([ID_SPACE, "label"], keep="first")
    for side in SIDES if "head_type" in triples.columns else ():
        column = f"{side}_type"
        joined = triples.join(
            types, left_on=[column, side], right_on=[ID_SPACE, "label"], how="left", maintain_order="left"
        )
        triples = joined.with_columns(pl.coalesce("type", column).alias(column)).drop("type")
    return triples
