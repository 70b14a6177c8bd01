"""Edge lists, directions, implausible readings and the optional columns of an edge table."""

import json
import re

import numpy as np
import polars as pl
import pytest
from cyclopts import App
from graph_helpers import (
    PAIR_TRIPLES,
    PAIRS,
    RING,
    TRIPLES,
    format_tsv,
    get_attributes,
    get_contents,
    get_triples,
    write_file,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from torsor.cli.reading_options import ReadOptions
from torsor.errors import DataError, UnknownNameError
from torsor.graph import load_graph, read_triples, write_graph, write_table
from torsor.graph.reading.escaping import escape_formulas, unescape_formulas


def format_pairs(template):
    return "".join(template.format(head, tail, index) + "\n" for index, (head, tail) in enumerate(PAIRS, 1))


EDGE_LISTS = {
    "bare.tsv": format_pairs("{}\t{}"),
    "bare.txt": format_pairs("{} {}"),
    "bare.csv": format_pairs("{},{}"),
    "commas.txt": format_pairs("{},{}"),
    "snap.txt": "# Directed graph: a b c\n# Nodes: 5 Edges: 6\n# FromNodeId\tToNodeId\n" + format_pairs("{}\t{}"),
    "konect.txt": "% asym unweighted\n% 6 5 5\n" + format_pairs("{} {}"),
    "reversed.csv": "Target;Source\n" + format_pairs("{1};{0}"),
    "string.txt": "protein1 protein2 neighborhood combined_score\n" + format_pairs("{} {} 0 90{}"),
    "genes.tsv": "Gene A\tGene B\n" + format_pairs("{}\t{}"),
    "routes.csv": "id,from_airport,to_airport,km\n" + format_pairs("{2},{0},{1},{2}00"),
    "described.csv": "source,target,description\n" + format_pairs("{},{},sentence {}"),
    "pairs.json": json.dumps(PAIRS),
}


@pytest.mark.parametrize("name", EDGE_LISTS)
def test_edge_list_without_relation_loads_as_directed(tmp_path, name):
    graph = load_graph(write_file(tmp_path, name, EDGE_LISTS[name]))
    assert (get_triples(graph), graph.undirected_relations) == (PAIR_TRIPLES, ())
    assert "Read as directed" in graph.notes[-1]


def test_blank_weight_is_one_and_notes_name_weight_column(tmp_path):
    graph = load_graph(write_file(tmp_path, "a.csv", "src,dst,Weight\na,b,0.5\nb,a,\n"))
    assert graph.weights.tolist() == [0.5, 1]
    assert "weighted by column Weight" in graph.notes[1]
    assert graph.notes[-1].endswith("blank weights read as 1: 1.")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (format_tsv((h, t, r) for h, r, t in RING), RING),
        (format_tsv((r, h, t) for h, r, t in RING), RING),
        (
            format_tsv((f"u{i % 30}", f"i{i}", "likes") for i in range(60)),
            [(f"u{i % 30}", "likes", f"i{i}") for i in range(60)],
        ),
        (format_pairs("{} {} 0.{}"), PAIR_TRIPLES),
        (format_pairs("{} {} {}"), PAIR_TRIPLES),
        (format_pairs("{} {} {{}}"), PAIR_TRIPLES),
        (format_pairs("{} {} 0,{}"), PAIR_TRIPLES),
        (format_tsv(("u", f"i{i}", "5") for i in range(4)), [("u", "related_to", f"i{i}") for i in range(4)]),
        ("source\teffect\ttarget\n" + format_tsv(RING), RING),
        ("source\ttarget\teffect\n" + format_tsv((h, t, r) for h, r, t in RING), RING),
        (
            "from\tto\tlabel\n" + format_tsv((f"a{i}", "b", f"e{i}") for i in range(20)),
            [(f"a{i}", "related_to", "b") for i in range(20)],
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_first_advice_for_implausible_reading_gives_correct_graph(tmp_path, content, expected):
    path = write_file(tmp_path, "a.txt", content)
    with pytest.raises(DataError) as raised:
        load_graph(path)
    columns, weight_column = re.search(r"--columns ([\w,]+)(?: --weight-column (\w+))?", str(raised.value)).groups()
    assert get_triples(load_graph(path, columns=columns, weight_column=weight_column)) == sorted(expected)


@pytest.mark.parametrize(("entity_count", "relation_count"), [(5, 3), (14, 55), (100, 25), (300, 2)])
def test_integer_triples_in_usual_order_are_plausible(entity_count, relation_count):
    triples = np.random.default_rng(0).integers((entity_count, relation_count, entity_count), size=(900, 3))
    assert set(get_triples(load_graph(triples))) == {tuple(map(str, row)) for row in triples}


@pytest.mark.parametrize(
    "triples", [[("a", "height", "1.5"), ("b", "height", "2.5")], [("# a", "r", "b")], [("gene1", "r", "gene2")]]
)
def test_written_graph_passes_plausibility_checks(tmp_path, triples):
    graph = load_graph(triples, columns="1,2,3")
    write_graph(graph, tmp_path)
    assert get_triples(load_graph(tmp_path)) == triples


def test_unrecognised_endpoints_are_not_replaced_by_later_columns(tmp_path):
    for header in ("drug,effect,disease,start,end", "drug,relation,disease,score1,score2"):
        with pytest.raises(DataError, match="--columns"):
            load_graph(write_file(tmp_path, "a.csv", f"{header}\na,r,b,1,2\nb,r,c,3,4\n"))


def test_gephi_type_sets_direction(tmp_path):
    write_file(tmp_path, "net [Nodes].csv", "Id,Label\na,Ada\n")
    edges = "Source,Target,Type,Id,Label,Weight\na,b,Undirected,0,,2\nb,c,{},1,,3\n"
    graph = load_graph(path := write_file(tmp_path, "net [Edges].csv", edges.format("Undirected")))
    assert (len(graph.train), graph.undirected_relations) == (4, ("related_to",))
    assert get_attributes(graph, "name") == {"a": "Ada"}
    assert len(load_graph(path, undirected=False).train) == 2
    mixed = load_graph(write_file(tmp_path, "mixed.csv", edges.format("Directed")))
    assert [(head, tail) for head, _, tail in get_triples(mixed)] == [("a", "b"), ("b", "a"), ("b", "c")]
    assert (mixed.weights.tolist(), mixed.undirected_relations) == ([2, 2, 3], ())
    with pytest.raises(DataError, match="line 3: a direction must be"):
        load_graph(write_file(tmp_path, "misspelled.csv", edges.format("Undirect")))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], ()), (["--undirected"], ("r0", "r1")), (["--undirected", "r1"], ("r1",)), (["--undirected", "none"], ())],
)
def test_undirected_option_selects_relations(tmp_path, arguments, expected):
    app = App(result_action="return_value")

    @app.default
    def load(data: str, *, reading: ReadOptions | None = None):
        return (reading or ReadOptions()).load_graph(data)

    graph = app([str(write_file(tmp_path, "a.tsv", format_tsv(RING))), *arguments])
    assert graph.undirected_relations == expected
    assert set(get_triples(graph)) == {*RING, *((t, r, h) for h, r, t in RING if r in expected)}


def test_unknown_undirected_relation_raises():
    with pytest.raises(UnknownNameError, match="r7"):
        load_graph(RING, undirected="r7")


def test_invalid_rows_are_skipped_and_counted_on_request(tmp_path):
    path = write_file(tmp_path, "a.tsv", format_tsv([*TRIPLES, ("a", "r", ""), ("", "r", "b"), ("a", "r", "b", "c")]))
    with pytest.raises(DataError, match="line 7"):
        load_graph(path)
    graph = load_graph(path, skip_invalid_rows=True)
    assert get_triples(graph) == sorted(TRIPLES)
    assert graph.notes[-1].endswith("invalid rows skipped (first: line 5): 3.")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0", "2400"], np.array([0, 2400])),
        (["1700000000", "-5"], np.array([1_700_000_000, -5])),
        (["2020", "20210304"], np.array(["2020-12-31", "2021-03-04"], "datetime64[D]")),
    ],
)
def test_date_column_holds_days_or_integer_steps(values, expected):
    dates = load_graph([("a", "r", "b", values[0]), ("b", "r", "c", values[1])], columns="1,2,3", date_column="4").dates
    np.testing.assert_array_equal(dates, expected, strict=True)


def test_entity_table_keeps_description_and_other_columns(tmp_path):
    entities = write_file(tmp_path, "e.csv", "ID,Definition,approved\nulcer,A sore,\naspirin,,true\nother,x,y\n")
    graph = load_graph(TRIPLES, entities=entities)
    assert get_attributes(graph, "description") == {"ulcer": "A sore"}
    assert get_attributes(graph, "approved") == {"aspirin": "true"}
    write_graph(graph, tmp_path / "out")
    assert load_graph(tmp_path / "out").vocabulary.attributes.equals(graph.vocabulary.attributes)


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".tsv", ".parquet"])
def test_result_table_reads_back_as_same_triples(tmp_path, suffix):
    labels = ["@alice", "'@alice", "''=1+1", "'tis", "-5", "'-5", "+x"]
    entities = [{"id": label, "name": f"={index}", "type": "-user"} for index, label in enumerate(labels)]
    graph = load_graph([(label, "=r", "@alice") for label in labels], entities=entities)
    results = graph.to_frame(graph.train).with_columns(score=0.5, probability=0.1).with_row_index("rank")
    write_table(results, path := tmp_path / f"results{suffix}")
    assert get_contents(load_graph(path)) == get_contents(graph)
    assert read_triples(path)["head"].to_list() == results["head"].to_list()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.text("'=+-@ \t1.a", max_size=5), min_size=20))
def test_formula_escape_is_reversible_and_safe(values):
    escaped = pl.DataFrame({"text": values}).select(escape_formulas(pl.col("text")))
    assert escaped.select(unescape_formulas(pl.col("text")))["text"].to_list() == values
    assert not any(value.lstrip().startswith(("=", "@")) for value in escaped["text"])
