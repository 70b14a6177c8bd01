// The evidence for one triple, and the selectable rows that choose that triple.

import { postJson } from "./api.js";
import { createEmptyState, tags } from "./dom.js";
import { createDrawing } from "./drawing.js";
import { createArrow, createEntityLink, createTriple, formatCount, getReference, getRole } from "./labels.js";
import { updateState } from "./location.js";

const { button, li, ol, p, small, tr } = tags;
const PATH_COUNT = 6;

/** Fetch the paths for the triple in `row`, and return their drawing and their list. */
export async function renderEvidence(row, signal) {
  const [head, tail] = ["head", "tail"].map((role) => getReference(getRole(row, role)));
  const { paths } = await postJson("evidence", { head, relation: row.relation, tail, top: PATH_COUNT }, signal);
  const claim = p({ class: "claim" }, createTriple(row));
  if (!paths.length) return [claim, createEmptyState("No training path between these entities matches a rule.")];
  const { element, highlightPath } = createDrawing(row, paths);
  const createItem = ({ entities, steps, support, pairs }, index) => {
    const [highlight, reset] = [() => highlightPath(index), () => highlightPath(-1)];
    return li(
      { onmouseenter: highlight, onfocusin: highlight, onmouseleave: reset, onfocusout: reset },
      createEntityLink(entities[0]),
      steps.map((step, position) => [
        " ",
        createArrow(step, step.reversed),
        " ",
        createEntityLink(entities[position + 1]),
      ]),
      small({}, `The rule held for ${formatCount(support)} of ${formatCount(pairs)} pairs in training.`),
    );
  };
  const caveat =
    "The strongest paths are drawn. They are evidence from the training graph, not the model's computation.";
  return [claim, element, ol({ class: "paths" }, paths.map(createItem)), p({ class: "note" }, caveat)];
}

/** Create the button that selects its row. */
export const createSelectButton = (...children) => button({ class: "select" }, children);

/** Create a row that stores `key` as the state's `answer` when it is clicked, or reached with the arrow keys. */
export function createSelectableRow(key, ...cells) {
  const selectRow = ({ target, currentTarget }) => {
    if (target.closest("a, .mark")) return;
    updateState({ answer: key }, { replace: true });
    currentTarget.closest(".columns").querySelector(".evidence h2").scrollIntoView({ block: "nearest" });
  };
  const handleKey = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const row = event.currentTarget;
    const sibling = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
    const decision = { a: "accepted", r: "rejected" }[event.key];
    if (decision) row.querySelector(`[value=${decision}]`).click();
    if (!sibling) return;
    event.preventDefault();
    sibling.querySelector(".select").focus();
    updateState({ answer: sibling.dataset.answer }, { replace: true });
  };
  return tr({ "data-answer": key, onclick: selectRow, onkeydown: handleKey }, cells);
}

/** Mark the row of `container` whose key is `key` as the current one. */
export function showSelection(container, key) {
  for (const row of container.querySelectorAll("[data-answer]")) row.ariaCurrent = row.dataset.answer === key || null;
}
