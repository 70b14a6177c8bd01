// Formats entities, relations and numbers. An entity is { label, name, type }.

import { tags } from "./dom.js";
import { formatFragment } from "./location.js";

const { a, span } = tags;

/** Return the first of the `|`-separated names of an entity or a relation, or else its label. */
export const getDisplayName = ({ label, name }) => name?.split("|")[0] || label;

/** Return the text that identifies `entity` to the API. A label may occur under several types. */
export const getReference = ({ label, type }) => (type == null ? label : `${type}:${label}`);

/** Return the entity or relation in the columns `role`, `role_name` and `role_type` of a result's `row`. */
export const getRole = (row, role) => ({ label: row[role], name: row[`${role}_name`], type: row[`${role}_type`] });

export const formatCount = (count) => count.toLocaleString("en");

export const formatDecimal = (value) => value?.toFixed(3) ?? "–";

export function formatPercent(value) {
  if (value == null) return "–";
  if (value > 0 && value < 0.001) return "<0.1%";
  return value < 1 && value > 0.999 ? ">99.9%" : `${(100 * value).toFixed(1)}%`;
}

export const createTypeBadge = ({ type }) => (type == null ? null : span({ class: "badge" }, type));

export const createEntityLink = (entity) =>
  a({ href: formatFragment({ entity: getReference(entity) }), title: entity.label }, getDisplayName(entity));

/** Create an arrow that is labelled with `relation`. */
export const createArrow = (relation, isReversed = false) =>
  span(
    { class: "arrow", title: relation.label },
    isReversed ? "←" : "–",
    getDisplayName(relation),
    isReversed ? "–" : "→",
  );

/** Create the head, the arrow and the tail of a result's `row`. `createEntity` renders each entity. */
export const createTriple = (row, createEntity = createEntityLink) => [
  createEntity(getRole(row, "head")),
  " ",
  createArrow(getRole(row, "relation")),
  " ",
  createEntity(getRole(row, "tail")),
];

/** Create a bar for a `value` from 0 to 1, beside the text that `format` gives. */
export function createValueBar(value, format = formatPercent) {
  const fill = span();
  fill.style.width = `${100 * value}%`;
  return span({ class: "probability" }, span({ class: "bar" }, fill), format(value));
}
