"""The known layouts of edge tables and entity tables. Supporting another layout takes one more entry here.

A column pattern is a regular expression. It must match a whole header cell, either as written (in any letter case) or
normalised by `headers.normalize_name`. Patterns in a tuple are in order of preference.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from torsor.graph.reading.roles import SIDES

Patterns = tuple[str, ...]

# KGX has both `predicate` and an older `relation`.
COMMON_RELATIONS = ("predicate", "relation", "metaedge", "relationship", "relationtype", "relationid", "predicateid")
RELATIONS = (
    *COMMON_RELATIONS,
    "rel|reltype|relationshiptype|(relation|predicate)(name|label)|edge|edgetype|edgelabel|labele|linktype|"
    "interaction|interactiontype|property|type|label|pred|verb",
)
COMMON_ENDPOINTS = (("head", "tail"), ("subject", "object"), ("source", "target"))
OTHER_ENDPOINTS = (
    *(("from", "to"), ("start", "end"), ("src", "dst"), ("node1", "node2"), ("entity1", "entity2")),
    *(("source", "destination"), ("origin", "destination"), ("src", "dest"), ("src", "tgt"), ("sub", "obj")),
)
ENDPOINT_SUFFIXES = ("id", "", "entity", "node", "nodeid", "name", "label", "index", "idx")

# `{head}` and `{tail}` stand for the name of that column without its suffix: `x` for `x_id`.
OPTIONAL_COLUMNS: Mapping[str, Patterns] = {
    "weight": ("weight",),
    "date": ("date", "timestamp", "time", "year"),
    "negated": ("negated",),
    "directed": ("directed", "isdirected"),
    **{f"{side}_type": tuple(f"{{{side}}}{word}" for word in ("type", "category", "kind")) for side in SIDES},
    **{f"{side}_name": tuple(f"{{{side}}}{word}" for word in ("name", "label", "")) for side in SIDES},
}


class Precedence(IntEnum):
    """How strongly a layout's names indicate a header. Two matches of the best precedence are ambiguous."""

    RESERVED = 0
    COMMON = 1
    OTHER = 2
    MIXED = 3
    INFERRED = 4


@dataclass(frozen=True)
class EdgeLayout:
    """The header of one kind of edge table, and the conventions of its rows."""

    name: str
    precedence: Precedence
    endpoints: tuple[tuple[str, str], ...]
    """Alternative patterns for the head and the tail. `{stem}` in the second is the group `stem` of the first.
    The group `space` is the id space of that side."""
    relations: Patterns = RELATIONS
    required: Mapping[str, str] = field(default_factory=dict)
    """Further columns that must be present, each with a pattern for most of its values."""
    optional: Mapping[str, Patterns] = field(default_factory=dict)
    """Replacements for entries of `OPTIONAL_COLUMNS`."""
    allows_blank_relation: bool = False
    has_entity_rows: bool = False
    """Whether the rows without endpoints are nodes."""
    is_multi_file: bool = False
    """Whether an export is a directory of node and edge files with arbitrary names."""
    comment_prefix: str | None = None
    undirected_prefix: str | None = None
    """The prefix of the labels of undirected relations."""
    literal_patterns: Patterns = ()
    """Patterns of tails that are values and not entities. A pattern that some head matches does not apply."""
    literal_roles: Mapping[str, str] = field(default_factory=dict)
    """The entity column that the literals of a relation fill."""


def _add_suffixes(*pairs: tuple[str, str]) -> tuple[tuple[str, str], ...]:
    """Both names take the same suffix: beside `source` and `target`, a single `source_id` is provenance."""
    return tuple((head + suffix, tail + suffix) for head, tail in pairs for suffix in ENDPOINT_SUFFIXES)


_ID_SPACE = r"(?:\((?P<space>[^)]+)\))?(?:\{.*\})?"
_ANY_VALUE = "(?s).*"
_PLAIN = "edge table"

DEFAULT_EDGE_LAYOUT = EdgeLayout(_PLAIN, Precedence.INFERRED, ())
EDGE_LAYOUTS = (
    EdgeLayout(
        "Neo4j import",
        Precedence.RESERVED,
        ((f"[^:]*:start_id{_ID_SPACE}", f"[^:]*:end_id{_ID_SPACE}"),),
        relations=("[^:]*:type",),
        is_multi_file=True,
    ),
    EdgeLayout(
        "Neptune",
        Precedence.RESERVED,
        (("~from", "~to"),),
        relations=("~label",),
        allows_blank_relation=True,
        is_multi_file=True,
    ),
    EdgeLayout("APOC export", Precedence.RESERVED, (("_start", "_end"),), relations=("_type",), has_entity_rows=True),
    EdgeLayout(
        "APOC export",
        Precedence.RESERVED,
        ((r"start\.id", r"end\.id"),),
        relations=("label",),
        required={"type": "node|relationship"},
        optional={"head_name": (), "tail_name": ()},
        has_entity_rows=True,
    ),
    EdgeLayout(
        "KGTK",
        Precedence.RESERVED,
        (("node1", "node2"),),
        relations=(*COMMON_RELATIONS, "label"),
        required={"label": _ANY_VALUE},
        allows_blank_relation=True,
        comment_prefix="#",
        undirected_prefix="_",
        literal_patterns=('^"', r"""^"?('.*'@[\w-]+"?$|[\^@][-+]?\d)""", r"^[-+]?\.?\d[\d.eE+-]*(\[.*\])?(Q\d+)?$"),
        literal_roles={"label": "name", "description": "description"},
    ),
    EdgeLayout(
        "Gephi",
        Precedence.COMMON,
        (("source", "target"),),
        relations=(*COMMON_RELATIONS, "kind", "label"),
        required={"type": "directed|undirected|mixed"},
        optional={"directed": ("type",)},
        allows_blank_relation=True,
    ),
    EdgeLayout(
        "multigraph",
        Precedence.COMMON,
        (("source", "target"),),
        relations=(*RELATIONS, "key"),
        required={"key": r"\D.*"},
    ),
    EdgeLayout(
        "KGX",
        Precedence.COMMON,
        (("subject", "object"),),
        relations=("predicate", "edgelabel"),
        required={"edgelabel": _ANY_VALUE},
    ),
    *(EdgeLayout(_PLAIN, Precedence.COMMON, _add_suffixes(pair)) for pair in COMMON_ENDPOINTS),
    *(EdgeLayout(_PLAIN, Precedence.OTHER, _add_suffixes(pair)) for pair in OTHER_ENDPOINTS),
    EdgeLayout("STRING actions", Precedence.OTHER, (("itemida", "itemidb"),), relations=("mode",)),
    EdgeLayout("PrimeKG", Precedence.OTHER, tuple(pair for pair in _add_suffixes(("x", "y")) if pair != ("x", "y"))),
    EdgeLayout(_PLAIN, Precedence.OTHER, _add_suffixes(("h", "t")), relations=(*COMMON_RELATIONS, "r", *RELATIONS)),
    EdgeLayout(_PLAIN, Precedence.OTHER, _add_suffixes(("s", "o")), relations=(*COMMON_RELATIONS, "p", *RELATIONS)),
    *(
        EdgeLayout(_PLAIN, Precedence.MIXED, _add_suffixes((head, tail)))
        for head, _ in COMMON_ENDPOINTS
        for _, tail in COMMON_ENDPOINTS
    ),
    # `from_airport` and `to_airport`; STRING's `protein1` and `protein2`; `gene_a` and `gene_b`.
    EdgeLayout(
        _PLAIN,
        Precedence.INFERRED,
        (
            *((f"{head}(?P<stem>.+)", f"{tail}{{stem}}") for head, tail in (*COMMON_ENDPOINTS, *OTHER_ENDPOINTS)),
            (r"(?P<stem>(?!col|field|var)\D{2,})1", "{stem}2"),
            (r"(?P<stem>(?!col|field|var)\D{3,})a", "{stem}b"),
            ("u", "v"),
        ),
    ),
)


@dataclass(frozen=True)
class EntityLayout:
    """The header of one kind of entity table."""

    keys: Patterns
    """The columns to which edges may refer. The one that contains most of the graph's labels is the key."""
    columns: Mapping[str, Patterns]
    """Patterns by role. `labels` holds a property graph's unordered labels, and `edge` is filled in edge rows."""
    is_multi_file: bool = False
    type_prefix: str = ""
    """Among several candidates for `type`, a column whose values have this prefix is preferred."""


INDEX_KEYS = "(node|entity)?(index|idx)"
ID_KEYS = ("id", "nodeid", "entityid", "relationid", "identifier", "curie")
_NAMES = ("name", "nodename", "entityname", "relationname", "propertiesname")
_TEXT = {
    "name": (*_NAMES, "title"),
    "description": ("(properties|node|entity)?description", "definition", "desc", "comment", "abstract", "summary"),
}

ENTITY_LAYOUTS = (
    EntityLayout((f"[^:]*:id{_ID_SPACE}",), {"labels": ("[^:]*:label",), **_TEXT}, is_multi_file=True),  # Neo4j
    EntityLayout(("~id",), {"labels": ("~label",), **_TEXT}, is_multi_file=True),  # Neptune
    EntityLayout(
        ("nodeindex", *ID_KEYS, INDEX_KEYS, "entity", "node", "relation", "label", *_NAMES, "title"),
        {
            "edge": (r"_start|start\.id",),  # APOC
            "labels": ("labels", "labelv"),  # APOC and TinkerPop
            "type": ("type", "nodetype", "entitytype", "category", "kind", "rdftype"),
            **_TEXT,
            "name": (*_NAMES, "label", "title"),
        },
        type_prefix="biolink:",  # a KGX node has a `category`, and may have an RDF `type`
    ),
)
