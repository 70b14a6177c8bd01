// The reviewer's decisions. They are kept in localStorage, separately for each model directory.

import { tags } from "./dom.js";

const { button, span } = tags;
const IDENTITY_COLUMNS = ["head", "relation", "tail", "head_type", "tail_type"];
const SAVED_COLUMNS = [...IDENTITY_COLUMNS, "head_name", "tail_name"];

let storageKey;
let marks = {};

const getKey = (row) => JSON.stringify(IDENTITY_COLUMNS.map((column) => row[column]));

export const listMarks = () => Object.values(marks);

/** Load the marks of `model`, and follow the changes that other tabs make. */
export function initialiseMarks(model) {
  storageKey = `torsor.marks.${model.id}`;
  const loadMarks = () => {
    marks = JSON.parse(localStorage.getItem(storageKey)) ?? {};
    refreshControls();
  };
  addEventListener("storage", loadMarks);
  loadMarks();
}

export function clearMarks() {
  marks = {};
  saveMarks();
}

/** Create the Accept and Reject toggles for the triple in `row`. */
export function createMarkButtons(row) {
  const key = getKey(row);
  const toggleMark = (decision) => {
    if (marks[key]?.decision === decision) delete marks[key];
    else marks[key] = { ...Object.fromEntries(SAVED_COLUMNS.map((column) => [column, row[column]])), decision };
    saveMarks();
  };
  const createToggle = (value, name, symbol) =>
    button({ value, "aria-label": name, title: name, onclick: () => toggleMark(value) }, symbol);
  const group = span(
    { class: "mark", "data-key": key },
    createToggle("accepted", "Accept", "✓"),
    createToggle("rejected", "Reject", "✕"),
  );
  refreshGroup(group);
  return group;
}

function saveMarks() {
  const warning = document.getElementById("storage-warning");
  try {
    localStorage.setItem(storageKey, JSON.stringify(marks));
    warning.hidden = true;
  } catch {
    warning.hidden = false;
  }
  refreshControls();
}

function refreshGroup(group) {
  for (const toggle of group.children) toggle.ariaPressed = marks[group.dataset.key]?.decision === toggle.value;
}

function refreshControls() {
  const counter = document.getElementById("mark-count");
  counter.textContent = listMarks().length;
  counter.hidden = !listMarks().length;
  document.querySelectorAll(".mark").forEach(refreshGroup);
}
