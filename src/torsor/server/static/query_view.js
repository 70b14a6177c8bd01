// Runs a multi-hop pattern.

import { getJson, postJson } from "./api.js";
import { createEmptyState, createField, createTable, Panel, tags } from "./dom.js";
import { createEntityLink, createValueBar, createTypeBadge, formatDecimal, getReference, getRole } from "./labels.js";
import { formatFragment, updateState } from "./location.js";

const { a, button, code, div, form, h1, input, p, section, span, td, textarea, tr } = tags;
const FIXED_COLUMNS = new Set(["rank", "answer", "answer_name", "answer_type", "score", "known", "predicted"]);
const ANSWER_COUNT = 50;

const quoteTerm = (text) => (/^\w[\w:/-]*$/.test(text) ? text : `"${text.replaceAll(/["\\]/g, "\\$&")}"`);

/** Return a two-hop pattern that starts at a hub of this graph. */
async function createExamplePattern(signal) {
  const [hub] = await getJson("entities", { top: 1 }, signal);
  const findLargestGroup = async (entity) => {
    const { facts } = await getJson("entity", { entity: getReference(entity), top: 1 }, signal);
    return facts.toSorted((first, second) => second.count - first.count)[0];
  };
  const formatTriple = ({ relation, side }, given, answer) =>
    (side === "tail" ? [given, quoteTerm(relation), answer] : [answer, quoteTerm(relation), given]).join(" ");
  const firstHop = await findLargestGroup(hub);
  const secondHop = await findLargestGroup(firstHop.entities[0]);
  return `${formatTriple(firstHop, quoteTerm(hub.label), "?x")} .\n${formatTriple(secondHop, "?x", "?y")}`;
}

function createResultTable(rows) {
  // Each other variable has a column of labels and a column of names.
  const variables = Object.keys(rows[0]).filter((column) => !FIXED_COLUMNS.has(column) && `${column}_name` in rows[0]);
  const createRow = (row) =>
    tr(
      {},
      td({ class: "rank" }, row.rank),
      td({}, createEntityLink(getRole(row, "answer")), " ", createTypeBadge(getRole(row, "answer"))),
      variables.map((variable) => td({}, row[variable] != null && createEntityLink(getRole(row, variable)))),
      td(
        { class: "number" },
        row.known ? span({ class: "badge known" }, "known") : createValueBar(row.score, formatDecimal),
      ),
      td({ class: "note" }, row.predicted),
    );
  const headings = [["#", "rank"], "Answer", ...variables.map((name) => `?${name}`), ["Score", "number"]];
  return createTable([...headings, "Predicted edges"], rows.map(createRow));
}

export function createQueryView() {
  const results = new Panel();
  const patternInput = textarea({ rows: 3, required: true, spellcheck: "false" });
  const selectInput = input({ placeholder: "the first", spellcheck: "false", size: 10 });
  const submitQuery = (event) => {
    event.preventDefault();
    updateState({ pattern: patternInput.value, select: selectInput.value.trim(), top: null });
  };
  const queryForm = form(
    { onsubmit: submitQuery },
    createField("Pattern", patternInput),
    div({ class: "controls" }, createField("Answer variable", selectInput), button({ class: "primary" }, "Run query")),
  );
  patternInput.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) queryForm.requestSubmit();
  });

  async function renderResults({ pattern, select, top }, signal) {
    if (!pattern) {
      const example = await createExamplePattern(signal);
      const href = formatFragment({ view: "query", pattern: example, select: "?y" });
      return createEmptyState("Write a pattern, or try ", a({ href }, code({}, example)));
    }
    const answerCount = Number(top) || ANSWER_COUNT;
    const rows = await postJson("query", { pattern, select, top: answerCount }, signal);
    if (!rows.length) return createEmptyState("No entity matches this pattern.");
    const showMore = () => updateState({ top: Math.min(4 * answerCount, 1000) }, { replace: true });
    const hasMore = rows.length === answerCount && answerCount < 1000;
    return [
      createResultTable(rows),
      hasMore && button({ name: "more", class: "more", onclick: showMore }, "Show more"),
    ];
  }

  function update(state) {
    [patternInput.value, selectInput.value] = [state.pattern ?? "", state.select ?? ""];
    results.load(state, (signal) => renderResults(state, signal));
  }

  const help = p(
    { class: "note" },
    ["Join triple patterns with full stops, as in ", code({}, "?drug binds ?gene . asthma associates ?gene"), ". "],
    "Quote names that have spaces. UNION and MINUS work as in SPARQL. Answers that the graph entails come first.",
  );
  const element = section({ class: "card narrow" }, h1({}, "Multi-hop query"), help, queryForm, results.element);
  return { element, update };
}
