// The controls and the table of one query's ranked answers. A query is { entity, relation, side }.

import { postJson } from "./api.js";
import { createEmptyState, createField, createSelectField, createTable, tags } from "./dom.js";
import { createSelectableRow, createSelectButton } from "./evidence.js";
import * as labels from "./labels.js";
import { updateState } from "./location.js";
import { createMarkButtons } from "./marks.js";

const { button, div, input, label, p, span, td } = tags;
const OTHER_SIDE = { head: "tail", tail: "head" };
const DEFAULT_TOP = 15;
const MAX_TOP = 1000;

const isEvaluated = ({ relation, knownCount }) => relation.held_out_triples > 0 && knownCount > 0;

/** Return the queries that `entity`'s type permits. Those with held-out facts and many answers come first. */
export function listQueries(model, entity) {
  const counts = new Map(entity.facts.map(({ relation, side, count }) => [`${side} ${relation}`, count]));
  return model.relations
    .flatMap((relation) => ["tail", "head"].map((side) => ({ entity, relation, side })))
    .filter(({ relation, side }) => entity.type == null || relation[`${OTHER_SIDE[side]}_types`].includes(entity.type))
    .map((query) => ({ ...query, knownCount: counts.get(`${query.side} ${query.relation.label}`) ?? 0 }))
    .sort((first, second) => isEvaluated(second) - isEvaluated(first) || second.knownCount - first.knownCount);
}

function formatQuery({ entity, relation, side }) {
  const [entityName, relationName] = [entity, relation].map(labels.getDisplayName);
  return side === "tail" ? `${entityName} — ${relationName} → ?` : `? — ${relationName} → ${entityName}`;
}

function createAttributeFields(model, state) {
  const names = Object.keys(model.attributes).filter((name) => name !== "description");
  if (!names.length) return null;
  const choices = [["", "None"], ...names.map((name) => [name, name])];
  const field = createSelectField("Attribute", choices, state.attribute, (attribute) =>
    updateState({ attribute, value: null, answer: null }),
  );
  if (!names.includes(state.attribute)) return field;
  const setValue = (value) => updateState({ value, answer: null });
  const values = model.attributes[state.attribute];
  const valueField = values
    ? createSelectField("Value", [["", "Any"], ...values.map((value) => [value, value])], state.value, setValue)
    : createField(
        "Value",
        input({ name: "value", value: state.value, onchange: ({ target }) => setValue(target.value) }),
      );
  return [field, valueField];
}

export function createControls(model, queries, query, state) {
  const selectQuery = (index) => {
    const { relation, side } = queries[index];
    updateState({ relation: relation.label, side, type: null, answer: null, top: null });
  };
  const choices = queries.map((choice, index) => [index, formatQuery(choice)]);
  const types = query.relation[`${query.side}_types`];
  const typeChoices = [["", "Any"], ...types.map((type) => [type, type])];
  const toggleKnown = ({ target }) => updateState({ known: target.checked && "1" });
  return [
    createSelectField("Relation", choices, queries.indexOf(query), selectQuery),
    div(
      { class: "controls" },
      types.length > 1 &&
        createSelectField("Type", typeChoices, state.type, (type) => updateState({ type, answer: null })),
      createAttributeFields(model, state),
      label(
        { class: "checkbox" },
        input({ type: "checkbox", name: "known", checked: !!state.known, onchange: toggleKnown }),
        "Include known facts",
      ),
    ),
  ];
}

/** Return the body of the request to `predict`. */
export const createRequestBody = (model, { entity, relation, side }, state) => ({
  [OTHER_SIDE[side]]: labels.getReference(entity),
  relation: relation.label,
  top: Number(state.top) || DEFAULT_TOP,
  candidates: state.type,
  include_known: !!state.known,
  probability: model.probability_meaning != null,
  ...(state.attribute && state.value && { where: { [state.attribute]: state.value } }),
});

/** Fetch the answers, and return their table as `content` and their `rows` by key. */
export async function fetchShortlist(model, body, side, signal) {
  const answers = await postJson("predict", body, signal);
  const rows = new Map(answers.map((row) => [labels.getReference(labels.getRole(row, side)), row]));
  if (!rows.size) return { rows, content: createEmptyState("No candidate is left after the filters.") };
  const hasSeveralTypes = new Set(answers.map((row) => row[`${side}_type`])).size > 1;
  const popularTitle = "Counting this relation's answers, without looking at the query, would list it too.";
  const createRow = ([key, row]) => {
    const answer = labels.getRole(row, side);
    const score = body.probability ? labels.createValueBar(row.probability) : labels.formatDecimal(row.score);
    return createSelectableRow(
      key,
      td({ class: "rank" }, row.rank),
      td(
        {},
        [
          createSelectButton(labels.getDisplayName(answer)),
          " ",
          hasSeveralTypes && labels.createTypeBadge(answer),
          " ",
        ],
        row.popular && span({ class: "badge popular", title: popularTitle }, "popular"),
      ),
      td({ class: "number" }, row.known ? span({ class: "badge known" }, "known") : score),
      td({ class: "number" }, createMarkButtons(row)),
    );
  };
  const headings = [
    ["#", "rank"],
    "Answer",
    [body.probability ? "Probability" : "Score", "number"],
    ["Mark", "number"],
  ];
  const showMore = () => updateState({ top: Math.min(2 * body.top, MAX_TOP) }, { replace: true });
  const hasMore = answers.length === body.top && body.top < MAX_TOP;
  const content = [
    createTable(headings, [...rows].map(createRow)),
    hasMore && button({ name: "more", class: "more", onclick: showMore }, "Show more"),
    p({ class: "note" }, model.probability_meaning ?? "This model has no calibration. A score is not a probability."),
  ];
  return { rows, content };
}
