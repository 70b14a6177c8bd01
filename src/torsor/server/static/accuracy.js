// The held-out accuracy for one relation and side.

import { getJson } from "./api.js";
import { createTable, tags } from "./dom.js";
import { formatCount, formatDecimal, formatPercent } from "./labels.js";

const { p, td, tr } = tags;
const RANKER_NAMES = { reranker: "Reranker", embedding: "Embedding", popularity: "Popularity" };
const MIN_RELIABLE_TRIPLES = 30;

const createWarning = (text) => p({ class: "warning" }, text);

export async function renderAccuracy(relation, side, signal) {
  const { evaluation, rankers, caveats, before_refit: saved } = await getJson("accuracy", { relation, side }, signal);
  if (saved) {
    return createWarning(
      "The model was refitted on every fact. Before that, its MRR for this relation, over both sides, was " +
        `${formatDecimal(saved.mrr)}, against ${formatDecimal(saved.popularity_mrr)} for popularity.`,
    );
  }
  if (!evaluation) return createWarning("No facts of this relation were held out, so the accuracy is unknown.");
  const hasPrecision = 10 in rankers[0].precision_at_k;
  const headings = ["MRR", "Hits@1", "Hits@10", ...(hasPrecision ? ["Precision@10"] : [])];
  const createRow = (row, index) => {
    const shares = [row["hits@1"], row["hits@10"], ...(hasPrecision ? [row.precision_at_k[10]] : [])];
    return tr(
      { class: index ? "baseline" : "used" },
      td({}, RANKER_NAMES[row.ranker]),
      [formatDecimal(row.mrr), ...shares.map(formatPercent)].map((text) => td({ class: "number" }, text)),
    );
  };
  const { triples, split, protocol, mrr_interval: interval } = evaluation;
  return [
    createTable(["Ranker", ...headings.map((text) => [text, "number"])], rankers.map(createRow)),
    p(
      { class: "note" },
      `Predicting the ${side} of ${formatCount(triples)} ${split} facts (${protocol} protocol). `,
      `The first row ranks this shortlist; its MRR has a 95% interval of ${interval.map(formatDecimal).join(" to ")}.`,
      hasPrecision && " Precision counts only test facts as true.",
    ),
    triples < MIN_RELIABLE_TRIPLES && createWarning("So few facts were held out that these figures are rough."),
    interval[0] <= rankers.at(-1).mrr && createWarning("The model is not clearly better than popularity here."),
    caveats.map(createWarning),
  ];
}
