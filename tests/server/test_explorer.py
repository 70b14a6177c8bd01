"""The Explorer in Chromium, which must be on PATH."""

import importlib.util
import os
import re
import shutil
from urllib.parse import urlencode

import polars as pl
import pytest
from server_helpers import MARKUP, TOKEN, start_server

import torsor
from torsor.server.metrics import ServerMetrics
from torsor.server.routes import Services

BROWSER_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
if not os.environ.get("CI") and not (BROWSER_PATH and importlib.util.find_spec("playwright")):
    pytest.skip("needs Chromium on PATH, and the browser-tests extra", allow_module_level=True)

from playwright.sync_api import expect, sync_playwright  # noqa: E402

SHORTLIST = {"entity": "drug:02", "relation": "treats", "side": "tail"}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    assert BROWSER_PATH, "Chromium is not on PATH."
    arguments = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER_PATH, args=arguments)


@pytest.fixture
def page(browser, client):
    """A page that fails its test on a script error, a dialog, a policy violation or a request to another host."""
    problems = []
    with browser.new_context(base_url=str(client.base_url), viewport={"width": 1400, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
        page.on("request", lambda request: "http://127.0.0.1:" in request.url or problems.append(request.url))
        yield page
    assert problems == []


def open_view(page, **state):
    page.goto(f"/#{urlencode(state)}")


def expect_answers(page, frame, column="tail_name"):
    expect(page.locator(".shortlist .select")).to_have_text(frame[column].to_list())


def test_keyboard_leads_from_search_to_evidence_and_the_url_restores_it(page, model):
    open_view(page)
    expect(page.get_by_role("heading", name="Most connected entities")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("disease 7")
    expect(page.get_by_role("option").first).to_contain_text("disease 7 disease")
    page.keyboard.press("Enter")
    expect(page.locator(".summary")).to_contain_text("The disease with number 7.")
    expect(page.locator(".known-facts")).to_contain_text("associates")
    expect(page.locator(".nearest a")).to_have_text(model.similar("disease 7", top=8)["entity_name"].to_list())

    page.get_by_role("combobox", name="Relation").select_option(label="disease 7 — associates → ?")
    expect(page.locator(".accuracy")).to_contain_text("accuracy is unknown")
    page.get_by_role("combobox", name="Relation").select_option(label="? — treats → disease 7")
    expected = model.predict(relation="treats", tail="disease 7", top=15)
    expect_answers(page, expected, "head_name")
    expect(page.locator(".accuracy .used")).to_contain_text(f"{model.evaluate(side='head').mrr:.3f}")
    page.locator(".select").first.focus()
    page.keyboard.press("ArrowDown")
    claim = f"{expected['head_name'][1]} –treats→ disease 7"
    expect(page.locator(".claim")).to_have_text(claim)
    page.reload()
    expect(page.locator(".claim")).to_have_text(claim)
    page.go_back()
    expect(page).to_have_url(re.compile("relation=associates"))


def test_evidence_of_a_held_out_fact_is_drawn_through_its_gene(page, model):
    fact = model.graph.to_frame(model.graph.test[:1]).row(0, named=True)
    open_view(page, **SHORTLIST | {"entity": fact["head_name"], "known": 1, "top": 60})
    page.get_by_role("button", name=fact["tail_name"], exact=True).click()
    path = re.compile(rf"–binds→ gene \d+ ←associates– {fact['tail_name']}The rule")
    expect(page.locator(".paths li").first).to_contain_text(path)
    expect(page.locator(".drawing canvas").first).to_be_visible()


def test_attribute_filters_the_shortlist(page, model):
    open_view(page, entity="disease 3", relation="treats")
    page.get_by_role("combobox", name="Attribute").select_option("approved")
    page.get_by_role("combobox", name="Value").select_option("true")
    expected = model.predict(relation="treats", tail="disease 3", top=15, where={"approved": True})
    expect_answers(page, expected, "head_name")


def test_type_filters_the_shortlist_of_a_relation_with_several_types(page, host, model, monkeypatch):
    monkeypatch.setitem(host.current.description["relations"][2], "tail_types", ["disease", "gene"])
    open_view(page, **SHORTLIST)
    page.get_by_role("combobox", name="Type").select_option("gene")
    expect_answers(page, model.predict("02", "treats", top=15, candidates="gene"))


def test_marks_survive_a_reload_and_update_adds_only_the_accepted(page, model, tmp_path):
    open_view(page, **SHORTLIST | {"entity": f"drug:{MARKUP}"})
    page.get_by_role("button", name="Accept").first.click()
    page.locator(".select").nth(1).press("r")
    page.reload()
    expect(page.get_by_role("button", pressed=True)).to_have_text(["✓", "✕"])
    expect(page.locator("h1")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Marks").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.save_as(path := tmp_path / "marks.csv")
    assert page.locator("main img, main script").count() == 0
    assert pl.read_csv(path)["head", "decision"].rows() == [(f"'{MARKUP}", "accepted"), (f"'{MARKUP}", "rejected")]

    updated = torsor.update(model, path, freeze=True, epochs=1, progress=False).graph
    old_facts, new_facts = (set(graph.to_frame(graph.train).rows()) for graph in (model.graph, updated))
    accepted = model.predict(MARKUP, "treats", top=1).select(updated.to_frame(updated.train).columns)
    assert new_facts - old_facts == set(accepted.rows())
    assert updated.vocabulary == model.graph.vocabulary


def test_query_shows_its_error_its_example_and_its_answers(page, model):
    open_view(page, view="query")
    page.locator(".empty a").click()
    expect(page.locator("tbody tr").first).to_contain_text("known")
    page.get_by_label("Pattern").fill("?drug binds")
    page.get_by_role("button", name="Run query").click()
    expect(page.get_by_role("alert")).to_contain_text("Invalid pattern")
    page.get_by_label("Answer variable").fill("")
    page.get_by_label("Pattern").fill(pattern := "?drug binds ?gene . 'disease 3' associates ?gene")
    page.keyboard.press("Control+Enter")
    expect(page.locator("td:nth-child(2) a")).to_have_text(model.query(pattern, top=50)["answer_name"].to_list())


def test_suspicious_facts_are_listed_and_can_be_rejected(page, model):
    expected = model.detect_errors("treats")
    open_view(page, view="suspects")
    page.get_by_role("combobox", name="Relation").select_option("treats")
    page.get_by_role("button", name="Find suspicious facts").click()
    facts = [f"{head} –treats→ {tail}" for head, tail in expected["head_name", "tail_name"].rows()]
    expect(page.locator(".select")).to_have_text(facts, timeout=200_000)
    expect(page.locator(".reason")).to_have_text(expected["reason"].to_list())
    page.locator(".select").nth(2).click()
    expect(page.locator(".claim")).to_have_text(facts[2])
    page.keyboard.press("r")
    page.get_by_role("link", name="Marks").click()
    expect(page.locator("td").first).to_have_text(facts[2])


def test_narrow_page_has_loading_error_and_empty_states_and_no_overflow(page, model):
    page.set_viewport_size({"width": 360, "height": 700})
    held_routes = []
    page.route("**/predict", lambda route: held_routes.append(route), times=1)
    with page.expect_request("**/predict"):
        open_view(page, **SHORTLIST | {"entity": f"drug:{MARKUP}"})
    expect(page.locator(".shortlist").get_by_role("status")).to_have_text("Loading…")
    held_routes[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("did not respond")
    page.get_by_role("button", name="Try again").click()
    expect_answers(page, model.predict(MARKUP, "treats", top=15))
    expect(page.locator(".claim")).to_contain_text(MARKUP)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Search entities").fill("(((((((")
    expect(page.get_by_text("No entity matches.")).to_be_visible()
    open_view(page, entity="drgu 17")
    expect(page.get_by_role("alert")).to_contain_text("Unknown entity")
    page.get_by_role("link", name="drug 17").click()
    expect(page.locator("h1")).to_contain_text("drug 17")


def test_page_asks_for_the_token(page, host):
    with start_server(Services(host, ServerMetrics()), token=TOKEN) as client:
        page.goto(str(client.base_url))
        for token, expected_text in (("wrong", "refused that token"), (TOKEN, "Most connected entities")):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(expected_text)).to_be_visible()
