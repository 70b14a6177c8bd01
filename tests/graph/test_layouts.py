"""Each known layout loads as the graph that its format's documentation describes."""

import json
import random

import networkx as nx
import polars as pl
import pytest
from graph_helpers import (
    GRAPHML,
    PAIR_TRIPLES,
    PAIRS,
    RING,
    format_tsv,
    get_attributes,
    get_contents,
    get_triples,
    write_file,
    write_files,
)

from torsor.errors import DataError
from torsor.graph import load_graph


def test_neo4j_directory_with_id_spaces_and_header_files(tmp_path):
    files = {
        "people.csv": 'personId:ID(P),name,born:int,x:IGNORE,:LABEL\n1,Ada,1815,,"Person;Author"\n2,Bo,,,Person\n',
        "books-header.csv": ":ID(B),title:string\n",
        "books-part000.csv": "1,Notes\n",
        "WROTE.csv": ":START_ID(P),:END_ID(B),weight:float\n1,1,2.5\n",
        "other.csv": ":START_ID(P),since,:END_ID(P),:TYPE\n2,1840,1,KNOWS\n",
    }
    paths = write_files(tmp_path, files)
    graph = load_graph(tmp_path)
    assert graph.vocabulary.entities.rows() == [("1", "Ada", "Author"), ("1", "Notes", "B"), ("2", "Bo", "Person")]
    assert graph.to_frame(graph.train).select("head_name", "relation", "tail_name").rows() == [
        ("Ada", "WROTE", "Notes"),
        ("Bo", "KNOWS", "Ada"),
    ]
    assert (graph.weights.tolist(), graph.vocabulary.attributes.columns) == ([2.5, 1], ["born"])
    assert set(graph.source_paths) == set(paths)


def test_neo4j_id_spaces_with_equal_labels_stay_distinct(tmp_path):
    files = {f"{space}.csv": f":ID({space}),:LABEL\n1,Thing\n" for space in "AB"}
    write_files(tmp_path, files | {"r.csv": ":START_ID(A),:END_ID(B),:TYPE\n1,1,R\n"})
    assert load_graph(tmp_path).vocabulary.entities.rows() == [("1", None, "A"), ("1", None, "B")]


APOC_ROWS = [
    {"type": "node", "id": "0", "labels": ["Entity", "Port"], "properties": {"name": "Hull"}},
    {"type": "node", "id": "1", "labels": ["Town", "Entity"], "properties": {"name": "York"}},
    {"type": "relationship", "id": "0", "label": "ROAD", "start": {"id": "0"}, "end": {"id": "1"}},
]
NODES = [{"id": 0, "name": "Hull", "type": "Port"}, {"id": 1, "name": "York", "type": "Town"}]
PROPERTY_GRAPHS = {
    "apoc csv": {
        "a.csv": '"_id","_labels","name","_start","_end","_type","km"\n"0",":Entity:Port","Hull",,,,\n'
        '"1",":Town:Entity","York",,,,\n,,,"0","1","ROAD","60"\n'
    },
    "apoc json": {"a.json": "\n".join(map(json.dumps, APOC_ROWS))},
    "neptune": {
        "edges.csv": "~id,~from,~to,~label,km:Int\n9,0,1,ROAD,60\n",
        "vertices.csv": "~id,name:String(single),~label\n0,Hull,Entity;Port\n1,York,Town;Entity\n",
    },
    "primekg": {
        "edges.csv": "relation,display_relation,x_index,y_index\nROAD,road,0,1\n",
        "nodes.csv": "node_index,node_id,node_type,node_name\n0,1,Port,Hull\n1,0,Town,York\n",
    },
    "graphml": {"a.graphml": GRAPHML},
    "graphml as xml": {"a.xml": GRAPHML},
    "node-link": {"a.json": json.dumps({"nodes": NODES, "edges": [{"source": 0, "target": 1, "key": "ROAD"}]})},
    "d3": {
        "a.json": json.dumps(
            {
                "nodes": [{"id": node["name"], "type": node["type"]} for node in NODES],
                "links": [{"source": 0, "target": 1, "label": "ROAD"}],
            }
        )
    },
    "cytoscape": {
        "a.json": json.dumps(
            {
                "elements": {
                    "nodes": [{"data": node} for node in NODES],
                    "edges": [{"data": {"source": 0, "target": 1, "interaction": "ROAD"}}],
                }
            }
        )
    },
    "kgx json lines": {
        "a_edges.jsonl": json.dumps({"subject": "0", "edge_label": "ROAD", "relation": "RO:1", "object": "1"}),
        "a_nodes.jsonl": "\n".join(
            json.dumps({"id": n["id"], "name": n["name"], "category": [n["type"]]}) for n in NODES
        ),
    },
}


@pytest.mark.parametrize("name", PROPERTY_GRAPHS)
def test_property_graph_has_names_and_types(tmp_path, name):
    paths = write_files(tmp_path, PROPERTY_GRAPHS[name])
    graph = load_graph(paths[0])
    assert graph.vocabulary.entities.rows() == [("0", "Hull", "Port"), ("1", "York", "Town")]
    assert (get_triples(graph), graph.source_paths) == ([("0", "ROAD", "1")], tuple(paths))


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_graph_and_its_files_keep_direction(tmp_path, graph_class):
    network = graph_class((head, tail, {"relation": relation}) for head, relation, tail in RING)
    nx.write_graphml(network, tmp_path / "a.graphml")
    write_file(tmp_path, "a.json", json.dumps(nx.node_link_data(network)))
    expected = {*RING, *(() if network.is_directed() else ((t, r, h) for h, r, t in RING))}
    for source in (network, tmp_path / "a.graphml", tmp_path / "a.json"):
        assert set(get_triples(load_graph(source))) == expected


def test_graphrag_entities_join_on_title(tmp_path):
    edges = pl.DataFrame(PAIRS, ["source", "target"], orient="row").with_row_index("id")
    edges.with_columns(weight=2.0, text_unit_ids=["t"]).write_parquet(tmp_path / "relationships.parquet")
    entities = {"id": ["9f"], "title": ["ada"], "type": ["PERSON"], "description": ["A\nwriter"], "units": [["t"]]}
    pl.DataFrame(entities).write_parquet(tmp_path / "entities.parquet")
    graph = load_graph(tmp_path)
    assert (get_triples(graph), graph.vocabulary.types) == (PAIR_TRIPLES, ("PERSON", "unknown"))
    assert get_attributes(graph, "description") == {"ada": "A writer"}


def test_kgx_type_is_most_specific_category_in_any_order(tmp_path):
    ancestors = {
        "Disease": ["NamedThing", "BiologicalEntity", "DiseaseOrPhenotypicFeature", "ThingWithTaxon"],
        "Protein": ["Entity", "Polypeptide", "GeneProductMixin", "BiologicalEntity"],
        "Drug": ["MolecularMixture", "ChemicalMixture", "ChemicalEntity", "OntologyClass"],
        "ChemicalEntity": ["NamedThing", "PhysicalEssence"],
    }
    rng, names = random.Random(0), list(ancestors) * 5
    categories = [
        [f"biolink:{c}" for c in rng.sample([name, *ancestors[name]], len(ancestors[name]) + 1)] for name in names
    ]
    nodes = pl.DataFrame({"id": [f"n{i}" for i in range(20)], "type": "owl:Class", "category": categories})
    nodes.write_parquet(tmp_path / "a_nodes.parquet")
    edges = nodes.select(subject="id", predicate=pl.lit("r"), object=pl.lit("n0"), provided_by=["x"])
    edges.write_parquet(tmp_path / "a_edges.parquet")
    assert get_attributes(load_graph(tmp_path), "type") == {f"n{i}": f"biolink:{name}" for i, name in enumerate(names)}


def test_list_column_is_rejected_as_label():
    with pytest.raises(DataError, match="the tail column 'tail' holds lists"):
        load_graph([{"head": "a", "relation": "r", "tail": ["b", "c"]}])


def test_kgtk_literals_comments_and_undirected_labels(tmp_path):
    rows = [
        ("id", "node1", "label", "node2"),
        ("# comment",),
        ("E1", "Q1", "P1", "Q2"),
        ("E2", "Q1", "_sibling", "Q3"),
        ("E3", "Q1", "label", "'Ada\\'s'@en"),
        ("E4", "Q2", "description", '"a town"'),
        ("E5", "Q1", "born", "^1815-12-10T00:00:00Z/11"),
        ("E6", "Q1", "age", "+36"),
    ]
    graph = load_graph(write_file(tmp_path, "a.tsv", format_tsv(rows)))
    assert get_triples(graph) == [("Q1", "P1", "Q2"), ("Q1", "_sibling", "Q3"), ("Q3", "_sibling", "Q1")]
    assert (get_attributes(graph, "name"), get_attributes(graph, "description")) == ({"Q1": "Ada's"}, {"Q2": "a town"})
    numeric = write_file(tmp_path, "b.csv", "node1,label,node2\n1,r,2\n")
    assert get_triples(load_graph(numeric)) == [("1", "r", "2")]


INDEXED_DIRECTORIES = {
    "openke": {
        "train2id.txt": "2\n1 0 0\n0 2 1\n",
        "entity2id.txt": "3\nNew York\t0\nRome\t1\nOslo\t2\n",
        "relation2id.txt": "2\nnear\t0\nfar\t1\n",
    },
    "dgl-ke indices": {
        "train.txt": "1,0,0\n0,1,2\n",
        "entities.dict": '0,"New York"\n1,"Rome" \n2,"Oslo"\n',
        "relations.dict": '0,"near"\n1,"far"\n',
    },
    "dgl-ke built-in": {
        "train.txt": "Rome\tnear\tNew York\nNew York\tfar\tOslo\n",
        "entities.dict": "0\tNew York\n1\tRome\n2\tOslo\n",
        "relations.dict": "0\tnear\n1\tfar\n",
    },
    "dgl-ke raw": {
        "train.txt": "Rome|near|New York\nNew York|far|Oslo\n",
        "entities.tsv": "0|New York\n1|Rome\n2|Oslo\n",
        "relations.tsv": "0|near\n1|far\n",
    },
}


@pytest.mark.parametrize("name", INDEXED_DIRECTORIES)
def test_index_files_give_labels(tmp_path, name):
    paths = write_files(tmp_path, INDEXED_DIRECTORIES[name])
    graph = load_graph(tmp_path)
    assert get_contents(graph) == get_contents(load_graph([("Rome", "near", "New York"), ("New York", "far", "Oslo")]))
    assert set(graph.source_paths) == set(paths)


def test_index_without_label_raises(tmp_path):
    write_files(tmp_path, INDEXED_DIRECTORIES["openke"] | {"test2id.txt": "1\n0 7 1\n"})
    with pytest.raises(DataError, match=r"entity2id\.txt has no index 7"):
        load_graph(tmp_path)


def test_nested_graphml_raises_instead_of_losing_edges(tmp_path):
    nested = GRAPHML.replace("</node>", '<graph><edge source="1" target="0"/></graph></node>', 1)
    with pytest.raises(DataError, match="has 2 edges, but only 1"):
        load_graph(write_file(tmp_path, "a.graphml", nested))
