// Loads the model's description, asks for a token if the server needs one, and shows the view that the URL names.

import { getJson, saveToken } from "./api.js";
import { createField, Panel, tags } from "./dom.js";
import { createExploreView } from "./explore_view.js";
import { readState } from "./location.js";
import { initialiseMarks } from "./marks.js";
import { createMarksView } from "./marks_view.js";
import { createQueryView } from "./query_view.js";
import { initialiseSearch } from "./search.js";
import { createSuspectsView } from "./suspects_view.js";

const { button, div, form, h1, input, p } = tags;
const VIEW_FACTORIES = new Map([
  ["explore", createExploreView],
  ["query", createQueryView],
  ["suspects", createSuspectsView],
  ["marks", createMarksView],
]);

const root = new Panel();
let attemptCount = 0;

function createTokenForm() {
  const tokenInput = input({ type: "password", name: "token", required: true, pattern: "[!-~]+", autofocus: true });
  const submitToken = (event) => {
    event.preventDefault();
    saveToken(tokenInput.value);
    loadModel();
  };
  return form(
    { class: "card narrow", onsubmit: submitToken },
    h1({}, "This server needs a token"),
    p({ class: "note" }, "Enter the value of the server's TORSOR_TOKEN. It is kept until you close this tab."),
    attemptCount > 1 && p({ class: "warning", role: "alert" }, "The server refused that token."),
    div({ class: "controls" }, createField("Token", tokenInput), button({ class: "primary" }, "Continue")),
  );
}

function startRouter(model) {
  const container = div();
  let current;

  function showView() {
    const state = readState();
    const name = VIEW_FACTORIES.has(state.view) ? state.view : "explore";
    if (current?.name !== name) {
      current = { name, ...VIEW_FACTORIES.get(name)(model) };
      container.replaceChildren(current.element);
    }
    if (!state.entity) document.title = `${model.name} · Torsor Explorer`;
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.dataset.view === name ? "page" : null;
      if (link.ariaCurrent) link.href = location.hash || "#"; // returning to a view restores its state
    }
    current.update(state);
  }

  addEventListener("hashchange", showView);
  showView();
  return container;
}

function loadModel() {
  root.load(++attemptCount, async (signal) => {
    let model;
    try {
      model = await getJson("model", {}, signal);
    } catch (error) {
      if (error.status === 401) return createTokenForm();
      throw error;
    }
    document.getElementById("model-name").textContent = model.name;
    initialiseMarks(model);
    initialiseSearch();
    return startRouter(model);
  });
}

document.querySelector("main").append(root.element);
loadModel();
