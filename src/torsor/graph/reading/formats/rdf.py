"""The RDF syntaxes, through pyoxigraph, which fetches no remote context and resolves no external entity."""

import itertools
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from torsor.errors import DataError, import_extra
from torsor.graph.reading.formats.frames import create_frame_table
from torsor.graph.reading.formats.owl import OWL, RDFS, convert_ontology
from torsor.graph.reading.options import ReaderOptions
from torsor.graph.reading.raw_table import RawTable
from torsor.io.compression import get_format_suffix, validate_expansion
from torsor.io.parse_errors import translate_parse_errors
from torsor.io.text import read_text

# The member of `pyoxigraph.RdfFormat` for each suffix.
RDF_SYNTAXES = {
    **{".nt": "N_TRIPLES", ".nq": "N_QUADS", ".ttl": "TURTLE", ".trig": "TRIG", ".n3": "N3"},
    **dict.fromkeys((".jsonld", ".json"), "JSON_LD"),
    **dict.fromkeys((".rdf", ".rdfs", ".owl", ".xml"), "RDF_XML"),
}
_LINE_SYNTAXES = ("N_TRIPLES", "N_QUADS")
_SKOS = "http://www.w3.org/2004/02/skos/core#"
_DEFINITIONS = (f"{_SKOS}definition", "http://purl.obolibrary.org/obo/IAO_0000115", f"{RDFS}comment")
_NAMES = (f"{RDFS}label", f"{_SKOS}prefLabel")
_SCHEMA = pl.Schema(dict.fromkeys(("subject", "predicate", "object"), pl.String))
_BATCH_ROWS = 100_000


def read_rdf(path: Path, options: ReaderOptions) -> RawTable:
    """Open the statements between two resources in `path`. Label and definition literals form the entity table."""
    suffix = get_format_suffix(path)
    syntax = RDF_SYNTAXES[suffix]
    text = read_text(path, options.encoding, allow_nul=True, limit_lines=syntax not in ("JSON_LD", "RDF_XML"))
    if suffix == ".owl" and not re.match(rb"\s*<([?!]|[\w:]+\s)", text):  # `.owl` does not imply a syntax
        syntax = "TURTLE"
    if syntax == "RDF_XML":
        _validate_xml(path, text)
    rdf_format = getattr(import_extra("pyoxigraph", "rdf").RdfFormat, syntax)
    with translate_parse_errors(path, rdf_format.name, SyntaxError, MemoryError):
        links, texts, literal_count = _parse_statements(path, text, rdf_format, syntax in _LINE_SYNTAXES)
    notes = [f"{path}: statements with a literal value skipped: {literal_count:,}."] if literal_count else []
    if suffix == ".owl" or (links["predicate"] == f"{OWL}someValuesFrom").any():
        links, description = convert_ontology(links)
        notes.append(f"{path}: {description}.")
    annotations = texts.group_by(id="subject").agg(
        name=pl.col("object").filter(pl.col("predicate").is_in(_NAMES)).unique().sort().str.join("|"),
        description=pl.coalesce(
            pl.col("object").filter(pl.col("predicate") == predicate).min() for predicate in _DEFINITIONS
        ),
    )

    def create_table(frame: pl.DataFrame) -> RawTable:
        return replace(create_frame_table(str(path), rdf_format.name, frame, first_row=0), row_unit="statement")

    def select_annotations(*columns: str) -> RawTable:
        labels = pl.concat(links[column] for column in columns)
        return create_table(annotations.filter(pl.col("id").is_in(labels.implode())))

    entities, relations = select_annotations("subject", "object"), select_annotations("predicate")
    return replace(create_table(links), entities=entities, relations=relations, notes=tuple(notes))


def _parse_statements(
    path: Path, text: bytes, rdf_format: Any, is_line_syntax: bool
) -> tuple[pl.DataFrame, pl.DataFrame, int]:
    """Return the statements between resources, the name and definition statements, and the number of literals."""
    oxigraph = import_extra("pyoxigraph", "rdf")
    blank_node_numbers: dict[str, int] = {}

    def get_label(node: object) -> str:
        label = str(node)
        if label.startswith("<"):
            return label[1:-1]
        # The parser gives anonymous nodes random names, but a file must always give the same graph.
        if not is_line_syntax and re.fullmatch("_:[0-9a-f]{24,32}", label):
            return f"_:{path.name.partition('.')[0]}.{blank_node_numbers.setdefault(label, len(blank_node_numbers))}"
        return label

    links, texts, literal_count = [_SCHEMA.to_frame()], [_SCHEMA.to_frame()], 0
    statements = oxigraph.parse(text, rdf_format, base_iri=None if is_line_syntax else "file:///")
    for batch in itertools.batched(statements, _BATCH_ROWS):
        link_rows, text_rows = [], []
        for subject, predicate, value, _ in batch:
            if isinstance(value, oxigraph.NamedNode | oxigraph.BlankNode):
                link_rows.append((get_label(subject), predicate.value, get_label(value)))
                continue
            literal_count += 1
            if predicate.value in (*_NAMES, *_DEFINITIONS) and isinstance(value, oxigraph.Literal):
                text_rows.append((get_label(subject), predicate.value, value.value))
        links.append(pl.DataFrame(link_rows, _SCHEMA, orient="row"))
        texts.append(pl.DataFrame(text_rows, _SCHEMA, orient="row"))
    return pl.concat(links), pl.concat(texts), literal_count


def _validate_xml(path: Path, text: bytes) -> None:
    """Reject other XML formats, and internal entities past the expansion limit, which pyoxigraph does not enforce."""
    if not re.search(rb"<([\w.-]+:)?RDF[\s>]|[\w.-]:about\s*=", text):
        raise DataError(f"{path} is neither RDF/XML nor GraphML. Save an OWL/XML ontology as RDF/XML or Turtle.")
    sizes: dict[bytes, int] = {}

    def compute_expanded_size(content: bytes) -> int:
        references = Counter(re.findall(rb"&([^&;\s]+);", content))
        return len(content) + sum(sizes.get(name, 0) * count for name, count in references.items())

    declared_size = 0
    for name, value in re.findall(rb'<\s*!ENTITY\s*%?\s*([^\s<]+)\s+"([^"]*)"', text):
        size = compute_expanded_size(value)
        sizes[name], declared_size = max(size, sizes.get(name, 0)), declared_size + size
        validate_expansion(declared_size, len(text), path)
    if sizes:
        validate_expansion(compute_expanded_size(text), len(text), path)
