"""OWL ontologies, and the references that XML and JSON-LD documents may contain."""

import json

import pytest
from graph_helpers import (
    GRAPHML,
    get_attributes,
    get_triples,
    write_file,
    write_files,
)

from torsor.errors import DataError, LimitExceededError
from torsor.graph import load_graph

ONTOLOGY = """@prefix : <x:> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix skos: <http://www.w3.org/2004/02/skos/core#> .
:partOf a owl:ObjectProperty, owl:TransitiveProperty ; rdfs:label "part of" ; rdfs:domain :Organ .
:Petal a owl:Class ; rdfs:comment "Often coloured" ; skos:definition "A modified leaf" ;
    rdfs:subClassOf :Organ, [ a owl:Restriction ; owl:onProperty :partOf ; owl:someValuesFrom :Flower ] ,
    [ a owl:Restriction ; owl:onProperty :partOf ; owl:allValuesFrom :Plant ] .
:Flower rdfs:comment "A bloom" ; owl:equivalentClass
    [ owl:intersectionOf ( :Organ [ owl:onProperty :partOf ; owl:someValuesFrom :Plant ] ) ] .
:Leaf rdfs:subClassOf [ owl:unionOf ( :Petal [ owl:onProperty :partOf ; owl:someValuesFrom :Tree ] ) ] .
[] a owl:Axiom ; owl:annotatedSource :Petal ; owl:annotatedTarget :Organ ."""


def test_owl_existential_restrictions_become_edges(tmp_path):
    graph = load_graph(write_file(tmp_path, "a.owl", ONTOLOGY))
    subclass = "http://www.w3.org/2000/01/rdf-schema#subClassOf"
    assert get_triples(graph) == [
        ("x:Flower", subclass, "x:Organ"),
        ("x:Flower", "x:partOf", "x:Plant"),
        ("x:Petal", subclass, "x:Organ"),
        ("x:Petal", "x:partOf", "x:Flower"),
    ]
    assert get_attributes(graph, "description") == {"x:Petal": "A modified leaf", "x:Flower": "A bloom"}
    assert graph.vocabulary.relations.row(1) == ("x:partOf", "part of")


RDF_XML = """<?xml version="1.0"?><!DOCTYPE r [{}]>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:x="x:">
<rdf:Description rdf:about="x:a"><x:r rdf:resource="x:&e;"/></rdf:Description></rdf:RDF>"""


def test_readers_resolve_no_external_reference(tmp_path):
    external = f'<!ENTITY e SYSTEM "{write_file(tmp_path, "b.txt", "b").as_uri()}">'
    context = write_file(tmp_path, "context.json", '{"@context": {"@vocab": "x:"}}').as_uri()
    files = {
        "a.rdf": RDF_XML.format(external),
        "a.graphml": f"<!DOCTYPE graphml [{external}]>" + GRAPHML.replace("Hull", "&e;"),
        "a.jsonld": json.dumps({"@context": context, "@id": "x:a", "r": {"@id": "x:b"}}),
    }
    for path in write_files(tmp_path, files):
        with pytest.raises(DataError, match="cannot be read as"):
            load_graph(path)


def test_internal_xml_entities_expand_within_limit(tmp_path):
    assert get_triples(load_graph(write_file(tmp_path, "a.rdf", RDF_XML.format('<!ENTITY e "b">')))) == [
        ("x:a", "x:r", "x:b")
    ]
    nested = '<!ENTITY e0 "b">' + "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(8))
    with pytest.raises(LimitExceededError, match="250 times"):
        load_graph(write_file(tmp_path, "b.rdf", RDF_XML.format(nested)))
