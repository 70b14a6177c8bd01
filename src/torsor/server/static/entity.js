// An entity's description, known facts and nearest entities.

import { getJson, postJson } from "./api.js";
import { createEmptyState, Panel, tags } from "./dom.js";
import * as labels from "./labels.js";

const { button, dd, div, dl, dt, h1, h3, li, p, small, span, ul } = tags;
const MAX_LISTED_FACTS = 1000;

export function renderSummary(entity) {
  const { description, ...attributes } = entity.attributes;
  const name = labels.getDisplayName(entity);
  const aliases = new Set([...(entity.name?.split("|") ?? []), entity.label]).difference(new Set([name]));
  const rows = Object.entries(attributes).filter(([, value]) => value != null);
  return [
    h1({}, name, " ", labels.createTypeBadge(entity)),
    aliases.size > 0 && p({ class: "note" }, [...aliases].join(" · ")),
    description && p({}, description),
    rows.length > 0 &&
      dl(
        {},
        rows.map(([key, value]) => [dt({}, key), dd({}, value)]),
      ),
  ];
}

function createFactGroup(entity, group, relations) {
  const panel = new Panel();
  const createItem = (other) =>
    li(
      {},
      labels.createEntityLink(other),
      other.split !== "train" && small({ title: "Held out" }, ` (${other.split})`),
    );
  const createList = ({ entities, count }, canExpand) => {
    const remainder = `${labels.formatCount(count - entities.length)} more`;
    const expander = canExpand ? button({ class: "link", onclick: expandList }, remainder) : small({}, remainder);
    return ul({ class: "inline" }, entities.map(createItem), count > entities.length && li({}, expander));
  };
  const expandList = () =>
    panel.load("all", async (signal) => {
      const { facts } = await getJson("entity", { entity: labels.getReference(entity), top: MAX_LISTED_FACTS }, signal);
      return createList(facts.find(({ relation, side }) => relation === group.relation && side === group.side));
    });
  panel.element.append(createList(group, true));
  const relation = relations.find(({ label }) => label === group.relation) ?? { label: group.relation };
  const count = span({ class: "count" }, labels.formatCount(group.count));
  return div({ class: "facts" }, h3({}, labels.createArrow(relation, group.side === "head"), count), panel.element);
}

export const renderFacts = (entity, relations) =>
  entity.facts.length
    ? entity.facts.map((group) => createFactGroup(entity, group, relations))
    : createEmptyState("The graph has no facts about this entity.");

export async function renderNeighbours(entity, signal) {
  const rows = await postJson("similar", { entity: labels.getReference(entity), top: 8 }, signal);
  const createItem = (row) =>
    li(
      {},
      labels.createEntityLink(labels.getRole(row, "entity")),
      small({ title: "Distance" }, labels.formatDecimal(row.distance)),
    );
  return rows.length
    ? ul({ class: "neighbours" }, rows.map(createItem))
    : createEmptyState("No other entity has this type.");
}
