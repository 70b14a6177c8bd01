// Draws a triple and its paths with Cytoscape.js: the head at the top, the tail at the bottom, a column for each path.

import cytoscape from "./vendor/cytoscape-3.35.1.min.js";
import { tags } from "./dom.js";
import { getDisplayName, getReference, getRole } from "./labels.js";
import { formatFragment } from "./location.js";

const NODE_WIDTH = 98;
const MAX_COLUMN_WIDTH = 170;
const ROW_HEIGHT = 104;
const MAX_LABEL_CHARACTERS = 34;

const truncateEnd = (text) => (text.length > MAX_LABEL_CHARACTERS ? `${text.slice(0, MAX_LABEL_CHARACTERS)}…` : text);

// A relation's label is often an IRI or a path, whose last segment is the informative one.
const shortenRelation = (relation) => truncateEnd(getDisplayName(relation).replace(/^(https?:)?\/.*[/#](?=.)/, ""));

/** Return the nodes and edges of the strongest `paths` that fit in `width`. Only equal entity sequences merge. */
function layOutPaths(row, paths, width, height) {
  const maxColumnCount = Math.max(2, 2 * Math.floor((width / NODE_WIDTH - 1) / 2));
  const [nodes, edges, columns] = [[], new Map(), new Map()];
  const addNode = (entity, position, classes) => {
    const data = {
      id: `n${nodes.length}`,
      reference: getReference(entity),
      label: truncateEnd(getDisplayName(entity)),
    };
    nodes.push({ data, position, classes });
    return data.id;
  };
  const headId = addNode(getRole(row, "head"), { x: 0, y: 0 }, "end");
  const tailId = addNode(getRole(row, "tail"), { x: 0, y: height }, "end");
  let columnCount = 0;
  for (const [pathIndex, { entities, steps }] of paths.entries()) {
    const inner = entities.slice(1, -1);
    const columnKey = JSON.stringify(inner.map(getReference));
    if (!columns.has(columnKey)) {
      if (inner.length && columnCount === maxColumnCount) continue;
      if (inner.length) columnCount += 1;
      const x = (columnCount % 2 ? -1 : 1) * Math.ceil(columnCount / 2);
      const innerIds = inner.map((entity, index) => addNode(entity, { x, y: (height * (index + 1)) / steps.length }));
      columns.set(columnKey, [headId, ...innerIds, tailId]);
    }
    for (const [index, step] of steps.entries()) {
      const ends = columns.get(columnKey).slice(index, index + 2);
      const [source, target] = step.reversed ? ends.reverse() : ends;
      const key = `${source}-${target}`;
      if (!edges.has(key)) edges.set(key, { source, target, labels: new Set(), pathIndices: [] });
      edges.get(key).labels.add(shortenRelation(step));
      edges.get(key).pathIndices.push(pathIndex);
    }
  }
  const availableWidth = width / (2 * Math.ceil(columnCount / 2) + 1);
  const columnWidth = Math.min(MAX_COLUMN_WIDTH, Math.max(NODE_WIDTH + 12, availableWidth));
  for (const { position } of nodes) position.x *= columnWidth;
  const claim = { source: headId, target: tailId, label: `${shortenRelation(getRole(row, "relation"))}?` };
  return [
    ...nodes,
    ...edges.values().map(({ labels, ...data }) => ({ data: { ...data, label: [...labels].join("\n") } })),
    { data: claim, classes: "claim" },
  ];
}

function createStyle(container) {
  const style = getComputedStyle(container);
  const [text, muted, surface, node, accent, claim] = ["text", "muted", "surface", "tint", "accent", "claim"].map(
    (name) => style.getPropertyValue(`--${name}`),
  );
  const label = { label: "data(label)", "font-family": style.fontFamily, "text-wrap": "wrap" };
  const rules = {
    node: {
      ...label,
      shape: "round-rectangle",
      width: NODE_WIDTH,
      height: 40,
      color: text,
      "font-size": 12,
      "text-valign": "center",
      "text-max-width": NODE_WIDTH - 6,
      "background-color": node,
      "border-color": accent,
      "border-width": 1,
    },
    "node.end": { width: 150, "text-max-width": 140, color: surface, "background-color": accent, "font-weight": 600 },
    edge: {
      ...label,
      width: 1.5,
      color: muted,
      "font-size": 11,
      "curve-style": "bezier",
      "control-point-step-size": 110,
      "line-color": muted,
      "target-arrow-color": muted,
      "target-arrow-shape": "triangle",
      "text-background-color": surface,
      "text-background-opacity": 1,
      "text-background-padding": 2,
    },
    "edge.claim": { width: 2, color: claim, "line-color": claim, "target-arrow-color": claim, "line-style": "dashed" },
    "edge.highlighted": { width: 3, color: accent, "line-color": accent, "target-arrow-color": accent },
  };
  return Object.entries(rules).map(([selector, style]) => ({ selector, style }));
}

/** Return the drawing's `element`, and `highlightPath(index)`. It is drawn again whenever its size changes. */
export function createDrawing(row, paths) {
  const height = ROW_HEIGHT * Math.max(2, ...paths.map(({ steps }) => steps.length));
  const element = tags.div({ class: "drawing", role: "img", "aria-label": "A graph of the paths listed below" });
  element.style.height = `${height + 64}px`;
  let graph;
  const observer = new ResizeObserver(() => {
    graph?.destroy();
    graph = null;
    if (!element.clientWidth) return; // not yet in the page, or removed from it
    graph = cytoscape({
      container: element,
      elements: layOutPaths(row, paths, element.clientWidth, height),
      style: createStyle(element),
      layout: { name: "preset", padding: 4 },
      maxZoom: 1.05,
      userZoomingEnabled: false,
      userPanningEnabled: false,
      boxSelectionEnabled: false,
      autounselectify: true,
    });
    graph.on("tap", "node", ({ target }) => (location.hash = formatFragment({ entity: target.data("reference") })));
  });
  observer.observe(element);
  const highlightPath = (index) =>
    graph?.edges().forEach((edge) => void edge.toggleClass("highlighted", !!edge.data("pathIndices")?.includes(index)));
  return { element, highlightPath };
}
