// Lists the marks, and downloads them.

import { sendRequest } from "./api.js";
import { createEmptyState, createTable, Panel, tags } from "./dom.js";
import { createTriple } from "./labels.js";
import { clearMarks, createMarkButtons, listMarks } from "./marks.js";

const { a, button, code, div, h1, p, section, td, tr } = tags;

export function createMarksView(model) {
  const [list, downloadStatus] = [div(), new Panel()];
  const relationNames = new Map(model.relations.map(({ label, name }) => [label, name]));

  async function downloadMarks(signal) {
    if (!listMarks().length) return createEmptyState("There are no marks to download.");
    const response = await sendRequest("marks.csv", { marks: listMarks() }, signal);
    const href = URL.createObjectURL(await response.blob());
    a({ href, download: "marks.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  function confirmClear() {
    if (!confirm("Delete every mark for this model?")) return;
    clearMarks();
    update();
  }

  const createRow = (mark) =>
    tr(
      {},
      td({}, createTriple({ ...mark, relation_name: relationNames.get(mark.relation) })),
      td({ class: "number" }, createMarkButtons(mark)),
    );
  const actions = div(
    { class: "controls" },
    button({ class: "primary", onclick: () => downloadStatus.load(Date.now(), downloadMarks) }, "Download marks.csv"),
    button({ onclick: confirmClear }, "Clear all"),
  );

  function update() {
    const rows = listMarks().map(createRow);
    actions.hidden = !rows.length;
    list.replaceChildren(
      rows.length
        ? createTable(["Fact", ["Decision", "number"]], rows)
        : createEmptyState("No marks yet. Accept or reject the rows of a shortlist, and they are listed here."),
    );
  }

  const command = code({}, `torsor update ${model.name} marks.csv --out ${model.name}-reviewed`);
  const element = section(
    { class: "card narrow" },
    h1({}, "Marks"),
    p({ class: "note" }, "Marks are kept in this browser. To add the accepted facts to the model, run ", command, "."),
    actions,
    downloadStatus.element,
    list,
  );
  return { element, update };
}
