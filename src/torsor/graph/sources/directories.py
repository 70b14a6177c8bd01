"""Identification of a graph's tables among the files of a directory."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torsor.errors import DataError
from torsor.graph.graph import SPLITS
from torsor.graph.reading.entity_tables import find_entity_header
from torsor.graph.reading.formats import SUPPORTED_SUFFIXES, TEXT_SUFFIXES, UNSUPPORTED_SUFFIXES
from torsor.graph.reading.formats.delimited import find_header_file
from torsor.graph.reading.formats.separator import split_lines
from torsor.graph.reading.headers import match_layouts
from torsor.io.archives import ARCHIVE_SUFFIXES
from torsor.io.compression import get_format_suffix, get_stem, read_blocks

TRIPLE_TABLES = (*SPLITS, "valid_negatives", "test_negatives")
_SPLIT_SUFFIX = "([-_](edges|triples|set|data))?"
# The word in an edge file's name, and the words that replace it in the name of the node file beside it.
_NODE_FILE_WORDS = {"edges": "nodes|vertices", "relationships": "entities|nodes", "rels": "nodes"}
_EDGE_WORD = re.compile(f"(?<![a-z])({'|'.join(_NODE_FILE_WORDS)})(?![a-z])|edges$")
_METADATA_SUFFIXES = (".json", ".xml")


@dataclass(frozen=True)
class FileLayout:
    """A conventional file name, and the table that such a file holds."""

    pattern: str
    """A regular expression for the lower-case stem and format suffix."""
    table: str
    columns: str | None = None
    """The order of the columns, if the convention fixes it."""


# In order of preference. An `*_index` table maps the integers in the triples to labels.
FILE_LAYOUTS = (
    *(FileLayout(rf"{split}2id\.txt", split, "1,3,2") for split in SPLITS),  # OpenKE
    FileLayout(r"entity2id\.txt", "entity_index", "label,index"),
    FileLayout(r"relation2id\.txt", "relation_index", "label,index"),
    FileLayout(r"entities\.dict", "entity_index", "index,label"),  # DGL-KE
    FileLayout(r"relations\.dict", "relation_index", "index,label"),
    FileLayout(rf"train(ing)?{_SPLIT_SUFFIX}(\.\w+)?", "train"),
    FileLayout(rf"(valid|validation|val|dev){_SPLIT_SUFFIX}(\.\w+)?", "valid"),
    FileLayout(rf"test(ing)?{_SPLIT_SUFFIX}(\.\w+)?", "test"),
    *(FileLayout(rf"{name}(\.\w+)?", name) for name in (*TRIPLE_TABLES[3:], "entities", "relations")),
)


@dataclass
class GraphSources:
    """The sources of each table of a graph."""

    tables: dict[str, list[Any]]
    columns: dict[str, str] = field(default_factory=dict)
    """The column order of the tables whose file names fix it."""


def get_table_name(path: Path) -> str | None:
    """Return the table of a graph directory that the file `path` would be read as, or None."""
    layout = _find_file_layout(path)
    return layout.table if layout and _is_table_file(path) else None


def find_directory_sources(directory: Path, accept_any_name: bool = False) -> GraphSources:
    """Identify the files of a graph in `directory`.

    Args:
        directory: Holds a `train` file, the files of a property graph export, or one file of edges.
        accept_any_name: Whether a single file of any name is accepted as the edges.

    Raises:
        DataError: There is no training file, two files give the same table, or a split cannot be read.
    """
    files = sorted(filter(_is_table_file, directory.iterdir()))
    sources = _find_named_sources(directory, files)
    for path in directory.iterdir():
        layout = _find_file_layout(path.with_name(path.name.partition(".")[0] or "_"))
        is_unreadable = get_format_suffix(path) in (*UNSUPPORTED_SUFFIXES, *ARCHIVE_SUFFIXES)
        if is_unreadable and layout and layout.table in SPLITS and layout.table not in sources.tables:
            raise DataError(f"{path} seems to be the {layout.table} split. Save it as TSV, CSV or Parquet, or move it.")
    if "train" in sources.tables:
        return sources
    if not sources.tables.keys() & set(TRIPLE_TABLES):
        if export := _find_export_files(files):
            return GraphSources(export)
        edge_files = [path for path in files if _EDGE_WORD.search(get_stem(path).lower())]
        if accept_any_name and not edge_files:
            edge_files = [path for path in files if not path.name.lower().startswith(("readme", "licen"))]
        if len(edge_files) == 1:
            return GraphSources(find_file_sources(edge_files[0]).tables | sources.tables, sources.columns)
    found = f"It has {', '.join(path.name for path in files[:8])}" if files else "It has no file that Torsor can read"
    raise DataError(f"{directory} has no train file, such as train.tsv. {found}; a single file can be given by itself.")


def find_file_sources(path: Path) -> GraphSources:
    """Return the edge file `path` with its companions, such as `x_nodes.tsv` beside `x_edges.tsv`."""
    sources = GraphSources({"train": [path]})
    layout, stem = _find_file_layout(path), get_stem(path).lower()
    if layout and layout.columns and layout.table in SPLITS:
        siblings = _find_named_sources(path.parent, [file for file in path.parent.glob("*2id.*") if file.is_file()])
        sources.tables |= {name: files for name, files in siblings.tables.items() if name.endswith("_index")}
        sources.columns = siblings.columns | {"train": layout.columns}
    elif word := _EDGE_WORD.search(stem):
        pattern = f"{re.escape(stem[: word.start()])}({_NODE_FILE_WORDS[word[0]]}){re.escape(stem[word.end() :])}"
        node_files = [
            file
            for file in sorted(path.parent.iterdir(), key=lambda file: (file.suffixes != path.suffixes, file.name))
            if re.fullmatch(pattern, get_stem(file).lower()) and get_format_suffix(file) == get_format_suffix(path)
        ]
        sources.tables |= {"entities": node_files[:1]} if node_files else {}
    return sources


def find_innermost_directory(directory: Path) -> Path:
    """Return the directory that holds an archive's files, inside the directories that only wrap it."""
    while True:
        entries = [path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX"))]
        subdirectories = [path for path in entries if path.is_dir()]
        has_tables = any(
            get_table_name(path) or _EDGE_WORD.search(path.name.lower()) for path in entries if path.is_file()
        )
        if len(subdirectories) != 1 or has_tables:
            return directory
        directory = subdirectories[0]


def _find_named_sources(directory: Path, files: list[Path]) -> GraphSources:
    sources = GraphSources({})
    layouts = {path: _find_file_layout(path) for path in files}
    for layout in FILE_LAYOUTS:
        paths = [path for path in files if layouts[path] is layout]
        # Graph directories often hold metadata such as `entities.json` beside the tables.
        paths = [path for path in paths if get_format_suffix(path) not in _METADATA_SUFFIXES] or paths
        if not paths or layout.table in sources.tables:
            continue
        if len(paths) > 1:
            raise DataError(f"{directory} has both {paths[0].name} and {paths[1].name}. Keep only one.")
        if layout.table in ("entities", "relations") and get_format_suffix(paths[0]) in _METADATA_SUFFIXES:
            train_files = sources.tables.get("train", paths)
            if get_format_suffix(train_files[0]) not in _METADATA_SUFFIXES:
                continue
        sources.tables[layout.table] = paths
        sources.columns |= {layout.table: layout.columns} if layout.columns else {}
    return sources


def _find_export_files(files: list[Path]) -> dict[str, list[Any]] | None:
    """Classify the files of a Neo4j or Neptune export by their headers."""
    tables: dict[str, list[Any]] = {}
    header_files = {path: find_header_file(path) for path in files if get_format_suffix(path) in TEXT_SUFFIXES}
    for path in sorted(header_files.keys() - set(header_files.values())):
        first_line = next(read_blocks(header_files[path] or path), b"").partition(b"\n")[0]
        line = first_line[: 2**16].decode("utf-8-sig", errors="replace").strip()
        header = max((row for separator in ",\t;|" for row in split_lines([line], separator)), key=len)
        entity_header = find_entity_header([header])
        if any(match.layout.is_multi_file for match in match_layouts(header, lambda _: [])):
            tables.setdefault("train", []).append(path)
        elif entity_header and entity_header[1].is_multi_file:
            tables.setdefault("entities", []).append(path)
    return tables if "train" in tables else None


def _find_file_layout(path: Path) -> FileLayout | None:
    name = get_stem(path).lower() + get_format_suffix(path)
    return next((layout for layout in FILE_LAYOUTS if re.fullmatch(layout.pattern, name)), None)


def _is_table_file(path: Path) -> bool:
    return not path.is_dir() and not path.name.startswith((".", "~$")) and get_format_suffix(path) in SUPPORTED_SUFFIXES
