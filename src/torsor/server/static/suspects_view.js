// Reviews the facts that are most likely to be wrong.

import { postJson } from "./api.js";
import { createCard, createEmptyState, createSelectField, createTable, Panel, replaceContent, tags } from "./dom.js";
import { createSelectableRow, createSelectButton, renderEvidence, showSelection } from "./evidence.js";
import { createValueBar, createTriple, formatDecimal, getDisplayName } from "./labels.js";
import { readState, updateState } from "./location.js";
import { createMarkButtons } from "./marks.js";

const { button, div, h1, h3, p, section, small, span, td } = tags;
const SUSPECT_COUNT = 100;

/** Return the likeliest correction of the fact in `row`, with toggles that mark the corrected fact. */
async function renderCorrection(row, signal) {
  if (row.correction == null) return null;
  const triple = [row.correction_head, row.correction_relation, row.correction_tail];
  // The scored row has the names and the types that a mark needs.
  const [corrected] = await postJson("score", { triples: [triple], keep_unknown: true, embedding_only: true }, signal);
  return div(
    { class: "correction" },
    h3({}, "Likeliest correction"),
    p({}, span({}, createTriple(corrected)), createMarkButtons(corrected)),
  );
}

export function createSuspectsView(model) {
  const [controls, list, evidence] = [div({ class: "controls" }), new Panel(), new Panel()];
  const choices = [["", "All relations"], ...model.relations.map((item) => [item.label, getDisplayName(item)])];
  let rows = [];

  function updateEvidence() {
    const row = rows[Number(readState().answer) - 1] ?? rows[0];
    showSelection(list.element, String(row?.rank));
    evidence.load([row], (signal) =>
      row
        ? Promise.all([renderEvidence(row, signal), renderCorrection(row, signal)])
        : createEmptyState("Select a fact to see its evidence."),
    );
  }

  const createRow = (row) =>
    createSelectableRow(
      String(row.rank),
      td({ class: "rank" }, row.rank),
      td({}, createSelectButton(createTriple(row, getDisplayName)), small({ class: "reason" }, row.reason)),
      td({ class: "number" }, createValueBar(row.score, formatDecimal)),
      td({ class: "number" }, createMarkButtons(row)),
    );

  async function renderList({ relation, run }, signal) {
    rows = [];
    if (!run) return createEmptyState("The first search fits a classifier, which takes from seconds to minutes.");
    rows = await postJson("detect-errors", { relation, top: SUSPECT_COUNT }, signal);
    setTimeout(updateEvidence); // once the table is in the page
    return createTable([["#", "rank"], "Fact", ["Suspicion", "number"], ["Mark", "number"]], rows.map(createRow));
  }

  function update(state) {
    const selectRelation = (relation) => updateState({ relation, run: null, answer: null });
    replaceContent(
      controls,
      createSelectField("Relation", choices, state.relation, selectRelation),
      button({ name: "run", class: "primary", onclick: () => updateState({ run: "1" }) }, "Find suspicious facts"),
    );
    list.load([state.relation, state.run], (signal) => renderList(state, signal), "Scoring every fact…");
    updateEvidence();
  }

  const help = "Each fact is scored as if it were absent. Accept a fact that is true, and reject one that is wrong.";
  const element = div(
    { class: "columns" },
    div({}, section({ class: "card" }, h1({}, "Suspicious facts"), p({ class: "note" }, help), controls, list.element)),
    div({}, createCard("evidence", "Evidence", evidence.element)),
  );
  return { element, update };
}
