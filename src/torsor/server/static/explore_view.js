// The overview of the graph, or one entity with its shortlist, evidence and accuracy.

import { renderAccuracy } from "./accuracy.js";
import { getJson } from "./api.js";
import { createCard, createEmptyState, Panel, replaceContent, tags } from "./dom.js";
import { renderFacts, renderNeighbours, renderSummary } from "./entity.js";
import { renderEvidence, showSelection } from "./evidence.js";
import { createEntityLink, createTypeBadge, formatCount, getDisplayName } from "./labels.js";
import { formatFragment, readState } from "./location.js";
import { createControls, createRequestBody, fetchShortlist, listQueries } from "./shortlist.js";

const { a, div, h1, h2, li, p, section, small, span, strong, ul } = tags;

async function renderOverview(model, signal) {
  const types = Object.keys(model.types).slice(0, 12);
  const requests = types.length ? types.map((type) => ({ type, top: Math.ceil(12 / types.length) })) : [{ top: 12 }];
  const hubs = (await Promise.all(requests.map((parameters) => getJson("entities", parameters, signal)))).flat();
  const { train, valid, test } = model.triples;
  const sizes = { entities: model.entities, relations: model.relations.length, facts: train + valid + test };
  const createHub = (hub) =>
    li({}, span({}, createEntityLink(hub), " ", createTypeBadge(hub)), small({}, `${formatCount(hub.degree)} edges`));
  return section(
    { class: "card narrow" },
    h1({}, "Find the missing facts"),
    p(
      { class: "note" },
      "Search for an entity to see what the graph knows about it, what it probably lacks, and why. ",
      `Answers are ranked by a ${model.settings.model} embedding${model.reranked ? " and a reranker" : ""}.`,
    ),
    ul(
      { class: "sizes" },
      Object.entries(sizes).map(([name, size]) => li({}, strong({}, formatCount(size)), name)),
    ),
    h2({}, "Most connected entities"),
    ul({ class: "neighbours hubs" }, hubs.map(createHub)),
  );
}

function renderSuggestions({ message, suggestions }) {
  const createItem = (entity) => li({}, a({ href: formatFragment({ entity }) }, entity));
  return section({ class: "card narrow" }, p({ role: "alert" }, message), ul({}, suggestions.map(createItem)));
}

/** Return the `element` for `entity`, and the `update` that applies the rest of the state to it. */
function createEntityPage(model, entity) {
  const [neighbours, shortlist, evidence, accuracy] = Array.from({ length: 4 }, () => new Panel());
  const [controls, queries] = [div(), listQueries(model, entity)];
  let [rows, controlsKey] = [new Map(), null];

  function updateEvidence() {
    const { answer } = readState();
    const key = rows.has(answer) ? answer : rows.keys().next().value;
    const row = rows.get(key);
    showSelection(shortlist.element, key);
    evidence.load([row?.head, row?.relation, row?.tail, key], (signal) =>
      row ? renderEvidence(row, signal) : createEmptyState("Select an answer to see its evidence."),
    );
  }

  async function update(state) {
    const matches = queries.filter(({ relation }) => relation.label === state.relation);
    const query = matches.find(({ side }) => side === state.side) ?? (state.relation ? matches : queries)[0];
    const key = JSON.stringify({ ...state, answer: null, top: null });
    if (queries.length && key !== controlsKey) {
      controlsKey = key;
      replaceContent(controls, createControls(model, queries, query ?? queries[0], state));
    }
    const body = query && createRequestBody(model, query, state);
    const isLoaded = shortlist.load(body ?? null, async (signal) => {
      rows = new Map();
      if (!query) return createEmptyState("This relation does not apply to this entity.");
      const result = await fetchShortlist(model, body, query.side, signal);
      rows = result.rows;
      setTimeout(updateEvidence); // after a retry too
      return result.content;
    });
    accuracy.load(
      [query?.relation.label, query?.side],
      (signal) => query && renderAccuracy(query.relation.label, query.side, signal),
      "Ranking the held-out facts…",
    );
    await isLoaded;
    updateEvidence();
  }

  neighbours.load("neighbours", (signal) => renderNeighbours(entity, signal));
  const element = div(
    { class: "columns three" },
    div(
      {},
      section({ class: "card summary" }, renderSummary(entity)),
      createCard("known-facts", "Known facts", renderFacts(entity, model.relations)),
      createCard("nearest", "Nearest entities", neighbours.element),
    ),
    div({}, createCard("shortlist", "Predicted facts", controls, shortlist.element)),
    div(
      {},
      createCard("accuracy", "Accuracy on this relation", accuracy.element),
      createCard("evidence", "Evidence", evidence.element),
    ),
  );
  return { element, update };
}

export function createExploreView(model) {
  const panel = new Panel();
  let page;

  function update(state) {
    if (page?.reference === state.entity) page?.update(state);
    panel.load([state.entity], async (signal) => {
      page = null;
      if (!state.entity) return renderOverview(model, signal);
      let entity;
      try {
        entity = await getJson("entity", { entity: state.entity }, signal);
      } catch (error) {
        if (error.status === 404) return renderSuggestions(error);
        throw error;
      }
      page = { reference: state.entity, ...createEntityPage(model, entity) };
      page.update(readState());
      document.title = `${getDisplayName(entity)} · Torsor Explorer`;
      scrollTo(0, 0);
      return page.element;
    });
  }

  return { element: panel.element, update };
}
