"""Each route against the library or the command line, and the responses to invalid input."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import numba.core.event
import polars as pl
import pytest
from model_fixtures import run_command
from polars.testing import assert_frame_equal
from server_helpers import MARKUP, start_server

from torsor.errors import UnknownNameError
from torsor.inference.requests import PredictRequest
from torsor.server import limits
from torsor.server.metrics import ServerMetrics
from torsor.server.model_host import ModelHost
from torsor.server.routes import Services
from torsor.server.workers import predict_together

QUERY = {"head": "drug 2", "relation": "treats"}
TRIPLE = ["drug 2", "treats", "disease 3"]
CALLS = [
    ("predict", QUERY),
    ("predict", {"tail": "05", "relation": "treats", "top": 500, "include_known": True, "prior": 0.1}),
    ("predict", {"head": MARKUP, "relation": "binds", "embedding_only": True, "probability": True, "top": 70}),
    ("predict", QUERY | {"reasons": True, "embedding_only": True}),
    ("predict", QUERY | {"exclude_relations": ["binds"], "candidates": ["03", "disease 4"]}),
    ("predict", {"head": "drug 2", "tail": "gene 4"}),
    ("predict", {"queries": [["02", "treats", "?"], ["?", "binds", "absent"]] * 150, "keep_unknown": True, "top": 2}),
    ("predict", QUERY | {"where": {"approved": True, "type": ["disease"]}}),
    ("predict", QUERY | {"extra_facts": [["02", "binds", "07"]], "probability": True}),
    ("score", {"triples": [TRIPLE, ["02", "binds", "07"]] * 40, "probability": True}),
    ("explain", {"head": "02", "relation": "treats", "tail": "03"}),
    ("similar", {"entity": "gene:07", "top": 30}),
    ("query", {"pattern": "?drug binds ?gene . 'disease 3' associates ?gene", "top": 20}),
]


def post_json(client, path, body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def assert_same_rows(rows, expected):
    expected_rows = json.loads(expected.write_json())
    frames = (pl.DataFrame(items, infer_schema_length=None) for items in (rows, expected_rows))
    assert_frame_equal(*frames, rel_tol=1e-4, abs_tol=1e-5)


@pytest.mark.parametrize(("method", "arguments"), CALLS)
def test_route_returns_the_rows_of_the_method(client, model, method, arguments):
    assert_same_rows(post_json(client, f"/{method}", arguments), getattr(model, method)(**arguments))


def test_prediction_equals_the_output_of_the_command(client, model_directory, capsys):
    _, stdout, _ = run_command(capsys, "predict", model_directory, "--head", "drug 2", "--relation", "treats", "--json")
    assert len(json.loads(stdout)) == 10
    assert client.post("/predict", json=QUERY).text == stdout.strip()


def test_batch_takes_objects_without_the_open_slot(client):
    from_objects = post_json(client, "/predict", {"queries": [QUERY | {"head_type": "drug"}]})
    assert from_objects == post_json(client, "/predict", QUERY)


def test_new_entity_exists_only_in_the_request_that_adds_it(client):
    known_genes = client.get("/entity", params={"entity": "disease 3"}).json()["facts"][0]["entities"]
    extra = {
        "extra_facts": [["new", "binds", gene["label"]] for gene in known_genes],
        "extra_entities": [{"id": "new", "name": "new drug", "type": "drug"}],
    }
    query = {"head": "new", "relation": "treats"}
    rows = post_json(client, "/predict", query | extra | {"top": 3})
    assert ("new drug", "disease 3") in [(row["head_name"], row["tail_name"]) for row in rows]
    assert post_json(client, "/evidence", query | extra | {"tail": "disease 3"})["paths"]
    assert client.post("/predict", json=query).status_code == 404


def test_concurrent_requests_get_their_own_rows(client, model):
    bodies = [{("head", "tail")[i % 2]: f"{i:02}", "relation": "treats", "top": 2 + (i % 3 == 0)} for i in range(2, 42)]
    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(lambda body: post_json(client, "/predict", body), bodies))
    for body, rows in zip(bodies, results, strict=True):
        assert_same_rows(rows, model.predict(**body))


def test_unknown_name_fails_only_its_own_request_of_a_coalesced_batch(model):
    heads = "02", "absent", "03"
    first, second, third = predict_together(model, [PredictRequest(head=head, relation="binds") for head in heads])
    assert isinstance(second, UnknownNameError)
    assert_same_rows(json.loads(first), model.predict("02", "binds"))
    assert_same_rows(json.loads(third), model.predict("03", "binds"))


def count_compilations(model_directory):
    """Return the numbers of JAX and Numba compilation events during the warm-up, and during the requests."""
    jax_events, metrics = [], ServerMetrics()
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: jax_events.append(event))
    with numba.core.event.install_recorder("numba:compiler_lock") as recorder:
        with start_server(Services(ModelHost(model_directory, metrics), metrics)) as client:
            warm_up_counts = len(jax_events), len(recorder.buffer)
            for method, arguments in CALLS:
                post_json(client, f"/{method}", arguments)
            assert client.get("/accuracy", params={"relation": "treats", "side": "head"}).json()["rankers"]
            assert post_json(client, "/detect-errors", {"relation": "treats"})
        return warm_up_counts, (len(jax_events) - warm_up_counts[0], len(recorder.buffer) - warm_up_counts[1])


def test_no_request_compiles_after_the_warm_up(model_directory):
    # This process has loaded Numba's kernels already, so it could not notice one that the warm-up omits.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        warm_up_counts, request_counts = pool.submit(count_compilations, model_directory).result()
    assert min(warm_up_counts) > 0
    assert request_counts == (0, 0)


def test_evidence_paths_consist_of_training_triples(client, model):
    triple = model.graph.to_frame(model.graph.test[:1]).select("head", "relation", "tail").row(0, named=True)
    paths = post_json(client, "/evidence", triple)["paths"]
    assert paths
    assert [path["weight"] for path in paths] == model.explain(**triple)["weight"].to_list()
    facts = set(model.graph.to_frame(model.graph.train).select("head_name", "relation", "tail_name").rows())
    for path in paths:
        names = [entity["name"] for entity in path["entities"]]
        for step, start, end in zip(path["steps"], names[:-1], names[1:], strict=True):
            assert ((end, step["label"], start) if step["reversed"] else (start, step["label"], end)) in facts


def test_search_orders_whole_names_first_and_tolerates_misspelling(client):
    def search_names(**parameters):
        return [row["name"] for row in client.get("/entities", params=parameters).json()]

    first, *others = search_names(search="GENE 1", top=11)
    assert (first, set(others)) == ("gene 1", {f"gene {index}" for index in range(10, 20)})
    assert search_names(search="17", type="Drug") == ["drug 17"]
    assert "disease 17" in search_names(search="disaese 17")
    assert search_names(search="<script>") == [MARKUP]
    assert search_names(search="(((((((") == []


def test_entity_lists_the_facts_of_every_split(client, model):
    frames = [model.graph.to_frame(part).with_columns(split=pl.lit(name)) for name, part in model.graph.splits.items()]
    name = frames[2]["tail_name"][0]
    expected = pl.concat(frames).filter(tail_name=name).select("head_name", "split").rows()
    entity = client.get("/entity", params={"entity": name, "top": 100}).json()
    (group,) = (group for group in entity["facts"] if group["side"] == "head")
    assert sorted((other["name"], other["split"]) for other in group["entities"]) == sorted(expected)
    assert (group["relation"], group["count"]) == ("treats", len(expected))
    assert entity["attributes"]["description"].startswith("The disease")


def test_accuracy_equals_the_evaluation_of_that_side(client, model):
    accuracy = client.get("/accuracy", params={"relation": "treats", "side": "head"}).json()
    result = model.evaluate(side="head")  # every test triple has this relation
    expected = {"reranker": result.mrr, "embedding": result.embedding_mrr, "popularity": result.popularity_mrr}
    assert {row["ranker"]: row["mrr"] for row in accuracy["rankers"]} == pytest.approx(expected)
    assert client.get("/accuracy", params={"relation": "binds", "side": "tail"}).json()["evaluation"] is None


def test_metadata_and_metrics(client):
    description = client.get("/model").json()
    assert (description["reranked"], description["types"]["drug"]) == (True, 60)
    assert description["relations"][2]["head_types"] == ["drug"]
    assert description["attributes"] == {"description": None, "approved": ["false", "true"]}
    assert client.get("/health").json() == {"status": "ok", "version": description["version"], "stale": False}
    client.get("/no-such-route")
    metrics = client.get("/metrics").text
    assert 'torsor_requests_total{route="/model",status="200"}' in metrics
    assert "no-such-route" not in metrics


@pytest.mark.parametrize("body", [{"head": "drgu 17", "relation": "treats"}, {"queries": [["drgu 17", "treats", "?"]]}])
def test_unknown_entity_is_404_with_suggestions(client, body):
    response = client.post("/predict", json=body)
    assert (response.status_code, response.json()["suggestions"][0]) == (404, "drug 17")


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/predict", {"head": "02"}, "Give two of"),
        ("/predict", QUERY | {"top": limits.MAX_TOP + 1}, "less than or equal to 1000"),
        ("/predict", QUERY | {"top": "5"}, "Invalid top"),
        ("/predict", QUERY | {"out": "rows.csv"}, "Unknown parameter 'out'"),
        ("/predict", QUERY | {"self": 1}, "Unknown parameter 'self'"),
        ("/predict", QUERY | {"extra_facts": [{"head": "02", "relation": "binds"}]}, "extra_facts"),
        ("/predict", {"head": "\ud800", "relation": "treats"}, "Invalid head"),
        ("/predict", {"queries": [["02", "treats", "?"]] * 1001}, "at most 1000 items"),
        ("/predict", {"queries": [["02", "treats", "?"]] * 101, "top": 1000}, "may be 100,000"),
        ("/predict", {"queries": [["02", "treats", "?"]] * 101, "reasons": True}, "may be 1,000 with reasons"),
        ("/predict", {"queries": [["drug 2", "?", "gene 2"]] * 11}, "open relation"),
        ("/predict", [], "must be a JSON object"),
        ("/score", {"triples": [["02", "treats"]]}, "[head, relation, tail]"),
        ("/query", {"pattern": "?a binds"}, "Invalid pattern"),
    ],
)
def test_invalid_input_is_422(client, path, body, message):
    response = client.post(path, content=json.dumps(body), headers={"Content-Type": "application/json"})
    assert response.status_code == 422
    assert message in response.json()["detail"]


@pytest.mark.parametrize("content", [b"{", b"\xff\xfe\xfd", b"[" * 500_000], ids=["truncated", "binary", "nested"])
def test_malformed_json_is_422(client, content):
    assert client.post("/predict", content=content, headers={"Content-Type": "application/json"}).status_code == 422


def test_no_field_reads_a_file(client, tmp_path):
    (path := tmp_path / "table.tsv").write_text("02\ttreats\t03\n")
    assert client.post("/score", json={"triples": str(path)}).status_code == 422
    assert client.post("/predict", json={"queries": str(path)}).status_code == 422
    assert client.post("/predict", json=QUERY | {"extra_facts": str(path)}).status_code == 422
    assert "Unknown type" in client.post("/predict", json=QUERY | {"candidates": str(path)}).json()["detail"]


def test_every_body_field_has_a_json_type(client):
    """A field that a body inherits as `Any` could be read as a path."""
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    for name in (name for name in schemas if name.endswith("Body")):
        for field, schema in schemas[name]["properties"].items():
            options = schema.get("anyOf", [schema])
            assert all({"type", "$ref"} & set(option) for option in options), (name, field)
