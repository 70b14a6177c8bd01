import bz2
import io
import lzma
import os
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from graph_helpers import TRIPLES, compress_gzip, format_tsv, get_contents, get_triples, write_file

from torsor.errors import TorsorError
from torsor.graph import audit, load_graph, read_triples, write_graph, write_table

HEADER = ("head", "relation", "tail")
CSV = pl.DataFrame(TRIPLES, HEADER, orient="row").write_csv()
SEMICOLONS = format_tsv([HEADER, *TRIPLES]).replace("\t", ";")


def create_workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return buffer.getvalue()


FILE_VARIANTS = {
    "plain.tsv": format_tsv(TRIPLES),
    "no-final-newline.txt": format_tsv(TRIPLES).strip(),
    "windows.tsv": "\ufeff" + format_tsv(TRIPLES).replace("\n", "\r\n"),
    "old-mac.tsv": format_tsv(TRIPLES).replace("\n", "\r"),
    "blank-lines.tsv": "\n \n" + format_tsv(TRIPLES).replace("\n", "\n\t\t\n\n"),
    "spaces.tsv": format_tsv(TRIPLES).replace("\t", " \t\u00a0"),
    "trailing-tabs.tsv": format_tsv(TRIPLES).replace("\n", "\t\t\n"),
    "quoted.tsv": format_tsv([f'"{cell}"' for cell in row] for row in [HEADER, *TRIPLES]),
    "comment.tsv": "# exported today\n" + format_tsv(TRIPLES),
    "decomposed-accents.tsv": unicodedata.normalize("NFD", format_tsv(TRIPLES)),
    "reordered.tsv": format_tsv((t, h, r) for h, r, t in [("Source", "METAEDGE", "target"), *reversed(TRIPLES)]),
    "subject-object-predicate.tsv": format_tsv((h, t, r) for h, r, t in [("subject", "predicate", "object"), *TRIPLES]),
    "provenance.tsv": format_tsv(
        [("source", "relation", "target", "source_id", "source_type"), *((*r, "7", "x") for r in TRIPLES)]
    ),
    "attributes.sif": format_tsv(
        [("source", "interaction", "target", "evidence"), *((*row, "PMID:1") for row in TRIPLES)]
    ),
    "letters.tsv": format_tsv([("h", "r", "t"), *TRIPLES]),
    "joined.tsv": format_tsv([HEADER, *TRIPLES[:2]]) + "\ufeff" + format_tsv([HEADER, *TRIPLES[2:]]),
    "tabs-called.csv": format_tsv(TRIPLES),
    "header.csv": CSV,
    "bare.csv": CSV.partition("\n")[2],
    "title.csv": "Drug effects, 2024\nExported by the lab,,\n\n" + CSV,
    "semicolons.csv": "sep=;\n" + SEMICOLONS,
    "bare-semicolons.csv": SEMICOLONS.partition("\n")[2],
    "pandas-index.csv": pd.DataFrame(TRIPLES, columns=HEADER).to_csv(),
    "long-note.csv": pd.DataFrame(TRIPLES, columns=HEADER).assign(note="two\nlines " + "x" * 200_000).to_csv(),
    "UPPER.CSV.GZ": compress_gzip(CSV),
    "packed.tsv.bz2": bz2.compress(format_tsv(TRIPLES).encode()),
    "packed.tsv.xz": lzma.compress(format_tsv(TRIPLES).encode()),
    "odd [name]*.parquet": pd.DataFrame(TRIPLES, columns=HEADER).to_parquet(),
    "book.xlsx": create_workbook(
        notes=[["Read me"]], edges=[["Drug effects"], [], ("Head ID", "Relation", "Tail ID"), *TRIPLES]
    ),
    "margin.xlsx": create_workbook(edges=[[], *((None, *row) for row in TRIPLES)]),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variants_load_same_graph(tmp_path, name):
    assert get_contents(load_graph(write_file(tmp_path, name, FILE_VARIANTS[name]))) == get_contents(
        load_graph(TRIPLES)
    )


@pytest.mark.parametrize(
    "source",
    [
        np.array(TRIPLES),
        np.array(TRIPLES, dtype=object),
        [HEADER, *TRIPLES],
        [dict(zip(HEADER, row, strict=True)) for row in TRIPLES],
        pl.DataFrame(TRIPLES, orient="row"),
        pl.DataFrame(TRIPLES, HEADER, orient="row").cast(pl.Categorical).lazy(),
        pd.DataFrame(TRIPLES),
        pd.DataFrame(TRIPLES, columns=HEADER).astype("category").reset_index(),
    ],
    ids=lambda source: type(source).__name__,
)
def test_in_memory_tables_load_same_triples(source):
    assert get_triples(load_graph(source)) == sorted(TRIPLES)


@pytest.mark.parametrize(
    "rows",
    [
        [("nan", "r", "NA"), ("null", "r", "None"), ("N/A", "r", "NaN")],
        [("007", "r", "7"), ("1.0", "r", "1"), ("1e3", "r", "1000")],
        [('"odd', "r", "b"), ("d", "r", '3" disc'), ("x", "r", "2,4-D")],
        [("x^2", "r", "#tag"), ("#a", "r", "b")],
        [("node1", "rel", "node2"), ("node2", "rel", "node3")],
        [("h", "r", "t"), ("a", "r", "b")],
        [*((str(i), "r", "0") for i in range(60_000)), ("x" * 3000, "r", "0")],
    ],
    ids=lambda rows: rows[0][0],
)
def test_labels_round_trip_as_text(tmp_path, rows):
    graph = load_graph(write_file(tmp_path, "edges.tsv", format_tsv(rows)))
    assert get_triples(graph) == sorted(rows)
    write_graph(graph, tmp_path / "out")
    assert get_contents(load_graph(tmp_path / "out")) == get_contents(graph)
    for name in ("export.tsv", "export.csv", "export.parquet"):
        write_table([graph.to_frame(graph.train)], tmp_path / name)
        assert get_contents(load_graph(tmp_path / name)) == get_contents(graph)


def test_frame_numbers_become_text_and_nulls_raise():
    frame = pd.DataFrame({"head": [2019, "2019", 2019.0], "relation": "r", "tail": [1.0, 2.0, None]})
    assert get_triples(load_graph(frame[:2])) == [("2019", "r", "1"), ("2019", "r", "2")]
    with pytest.raises(TorsorError, match=r"row 2: .* no tail"):
        load_graph(frame)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "a\tr\tb\nc\tr\ng\t\th\n", r"a\.tsv, line 2: expected a head, a relation and a tail.* no tail"),
        ("a.tsv", "a\tr\tb\n\ng\t\th\n", r"a\.tsv, line 3: .* no relation"),
        ("a.tsv", "a\tr\tb\n" * 500 + "c\tr\td\t\te\n", r"line 501: expected at most 3 cells"),
        ("a.tsv", "", r"a\.tsv contains no triples: expected rows"),
        ("a.csv", "head,relation,tail\n", "contains no triples"),
        ("a.tsv", "a\tr\tb\tc\n", r"a\.tsv, line 1: .* 4 columns.*--columns"),
        ("a.csv", "head,relation,tail\n2,4-D,r,b\n", "line 2: expected at most 3 cells"),
        ("a.csv", 'a,r,b\n"odd,r,b\nd,r,3" disc\n', "line 2: a quote is misplaced"),
        ("a.csv", 'a,r,b\n"odd,r,b\nd",r,c\n', "line 2: .* quote unclosed"),
        ("a.tsv", "drug\teffect\tillness\n" + "a\tr\tb\n" * 9, "may be a header.*--no-header"),
        ("a.tsv", "Von\tNach\nn1\tn2\nn3\tn4\n", "may be a header"),
        ("a.tsv", "a\tr\tb\n" + "c" * 17 * 2**20 + "\n", "a line of over 16 MiB"),
        ("a.csv", "drug,effect,illness\n" + "a,r,b\n" * 9, "may be a header.*--no-header"),
        ("a.csv", "a,r,b\nhead,relation,tail\n", "line 2: this looks like a header"),
        ("a.csv", "head,tail,source,target,relation\na,b,c,d,r\n", "several of the columns.*--columns"),
        ("a.csv", "head,relation,tail,tail\na,r,b,c\n", "several of the columns"),
        ("a.csv", "a,1;r,2;b\n", "--separator"),
        ("a.csv", "head,relation,tail,weight\na,r,b,-1\n", "line 2: a weight.*--weight-column none"),
        ("a.csv", "head;relation;tail;weight\na;r;b;1,200\n", "line 2: .*thousands"),
        ("a.csv", "head,relation,tail,negated\na,r,b,perhaps\n", "line 2: `negated`"),
        ("a.tsv", format_tsv(TRIPLES).encode("cp1252"), "line 2, is not UTF-8.*--encoding"),
        ("a.tsv", format_tsv(TRIPLES[:1]).encode("utf-16-le"), "--encoding"),
        ("a.tsv", "a\tr\t" + "b" * 5000, "line 1: the tail is over 4,096 bytes"),
        ("a.tsv", "a" * (2**24 + 1), "a line of over 16 MiB"),
        ("a.gexf", "<gexf/>", r"cannot read \.gexf"),
        ("a.xlsx", create_workbook(one=TRIPLES, two=TRIPLES), "--sheet"),
        ("a.sif", "a pp b\nc pp\n", "line 2: .* no tail"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_invalid_input_raises_with_cause(tmp_path, name, content, message):
    with pytest.raises(TorsorError, match=message) as raised:
        load_graph(write_file(tmp_path, name, content))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.tsv", format_tsv(TRIPLES).encode("cp1252"), {"encoding": "cp1252"}),
        ("a.tsv", format_tsv(TRIPLES).encode("utf-16"), {"encoding": "utf-16"}),
        ("a.tsv", format_tsv(("x", t, r, h) for h, r, t in TRIPLES), {"columns": "4,3,2"}),
        (
            "a.tsv",
            format_tsv((t, r, h) for h, r, t in [("Drug", "Does", "Ill"), *TRIPLES]),
            {"columns": "drug, does, ill"},
        ),
        ("a.tsv", format_tsv([("drug", "does", "ill"), *TRIPLES]), {"header": True}),
        ("a.txt", format_tsv(TRIPLES).replace("\t", ";"), {"separator": "semicolon"}),
        ("a.xlsx", create_workbook(one=TRIPLES[:1], two=TRIPLES), {"sheet": "two"}),
        ("a.tsv", format_tsv((*row, "weight") for row in [HEADER, *TRIPLES]), {"weight_column": "none"}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_option_resolves_ambiguity(tmp_path, name, content, options):
    assert get_contents(load_graph(write_file(tmp_path, name, content), **options)) == get_contents(load_graph(TRIPLES))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "head,relation,tial"}, "no column 'tial'.*Did you mean 'tail'"),
        ({"columns": "0,1,2"}, "counts from 1"),
        ({"columns": "1,2,2"}, "distinct columns"),
        ({"encoding": "zlib"}, "Unknown --encoding"),
        ({"weight_column": "score"}, "no column 'score' for --weight-column"),
    ],
)
def test_invalid_option_is_named_in_error(tmp_path, options, message):
    with pytest.raises(TorsorError, match=message):
        load_graph(write_file(tmp_path, "a.csv", CSV), **options)


def test_loading_ignores_locale_and_skips_optional_imports(tmp_path):
    program = (
        "import sys; from torsor.graph import load_graph;"
        "print(ascii(load_graph(sys.argv[1]).vocabulary.entities[1, 0]),"
        "[name for name in ('jax', 'pooch', 'pyoxigraph', 'fastexcel', 'pandas', 'networkx') if name in sys.modules])"
    )
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", program, write_file(tmp_path, "a.csv", CSV)], env=locale)
    assert output.decode().strip() == ascii("Ménière disease") + " []"


def test_label_may_repeat_across_types(tmp_path):
    rows = [
        ("relation", "display_relation", "x_index", "x_id", "x_type", "x_name", "y_id", "y_type", "y_name"),
        ("treats", "shown", "10", "1", "drug", "aspirin", "1", "disease", "migraine"),
        ("linked", "shown", "11", "1", "gene", "A1BG", "1", "disease", "migraine"),
    ]
    graph = load_graph(write_file(tmp_path, "kg.tsv", format_tsv(rows)))
    entities = [("1", "migraine", "disease"), ("1", "aspirin", "drug"), ("1", "A1BG", "gene")]
    assert graph.vocabulary.entities.rows() == entities
    assert graph.train.tolist() == [[1, 1, 0], [2, 0, 0]]
    write_graph(graph, tmp_path / "out")
    assert get_contents(load_graph(tmp_path / "out")) == get_contents(graph)


def test_kgx_predicate_negation_and_node_file(tmp_path):
    edges = "subject,relation,predicate,object,negated\na,RO:1,has,b,\na,RO:1,has,c,True\nd,RO:1,has,b,false\n"
    write_file(
        tmp_path, "x_nodes.csv", "id,category,name\na,biolink:NamedThing|biolink:Gene,SHH\nb,biolink:Disease,\nz,X,\n"
    )
    path = write_file(tmp_path, "x_edges.csv", edges)
    graph = load_graph(path)
    assert get_triples(graph) == [("a", "has", "b"), ("d", "has", "b")]
    entities = [("b", None, "biolink:Disease"), ("a", "SHH", "biolink:Gene"), ("d", None, "unknown")]
    assert graph.vocabulary.entities.rows() == entities
    assert any("negated rows skipped: 1" in note for note in graph.notes)
    assert get_contents(load_graph(tmp_path)) == get_contents(graph)
    assert not load_graph(path, entities="none").vocabulary.typed


def test_inconsistent_entity_table_raises():
    with pytest.raises(TorsorError, match="'a' has the types drug and gene"):
        load_graph([("a", "r", "b")], entities=[("a", "", "drug"), ("a", "", "gene")])
    with pytest.raises(TorsorError, match="lists none"):
        load_graph([("a", "r", "b")], entities=[("0", "a"), ("1", "b")])


def test_duplicate_triple_keeps_largest_weight(tmp_path):
    graph = load_graph(write_file(tmp_path, "a.csv", "head;relation;tail;Weight\nz;r;a;0,5\na;r;b;2\nz;r;a;3\n"))
    assert (get_triples(graph), graph.weights.tolist(), graph.repeats) == (
        [("a", "r", "b"), ("z", "r", "a")],
        [2, 3],
        1,
    )


def test_sif_expands_targets_and_skips_isolated_nodes(tmp_path):
    graph = load_graph(write_file(tmp_path, "a.sif", "# my network\na pp b  c d\nlone\n\ne pd a\n"))
    assert get_triples(graph) == [("a", "pp", "b"), ("a", "pp", "c"), ("a", "pp", "d"), ("e", "pd", "a")]
    assert get_triples(load_graph(write_file(tmp_path, "b.sif", "node a\tp p\tb\tc\n"))) == [
        ("node a", "p p", end) for end in "bc"
    ]


def test_turtle_skips_literals_and_is_deterministic(tmp_path):
    text = '@prefix : <x:> . :a :r :b, [ :r :c ]; :age 3; <http://www.w3.org/2000/01/rdf-schema#label> "Ann" .'
    graph = load_graph(path := write_file(tmp_path, "a.ttl", text))
    assert get_triples(graph) == [("_:a.0", "x:r", "x:c"), ("x:a", "x:r", "_:a.0"), ("x:a", "x:r", "x:b")]
    assert graph.vocabulary.find_entity_id("ann") == graph.vocabulary.find_entity_id("x:a")
    assert any("literal value skipped: 2" in note for note in graph.notes)
    assert get_contents(load_graph(path)) == get_contents(graph)


def test_read_triples_preserves_row_order(tmp_path):
    rows = [("b", "r", "?"), ("?", "r", "a"), ("b", "r", "?")]
    assert read_triples(write_file(tmp_path, "queries.tsv", format_tsv(rows))).rows() == rows


def test_audit_reports_lookalike_labels():
    graph = load_graph([("Aspirin", "r", "a b"), ("aspirin", "r", "a\u00a0b"), ("Other", "r", "x")])
    assert audit(graph).lookalikes == [["Aspirin", "aspirin"], ["a b", "a\u00a0b"]]
