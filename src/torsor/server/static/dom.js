// Builds elements. Strings always become text nodes, so no label is ever parsed as markup.

/** Create an element. A key of `attributes` that starts with "on" adds a listener; null and false are skipped. */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flattenChildren(children));
  return element;
}

const flattenChildren = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

/** `tags.p(attributes, ...children)` is `createElement("p", attributes, ...children)`. */
export const tags = new Proxy({}, { get: (_, tag) => createElement.bind(null, tag) });

const { button, div, h2, label, option, p, section, select, span, table, tbody, th, thead, tr } = tags;

export const createCard = (className, title, ...children) =>
  section({ class: `card ${className}`, "aria-label": title }, h2({}, title), children);

export const createEmptyState = (...children) => p({ class: "empty" }, children);

/** Create a table. A heading is text, or [text, class]. */
export function createTable(headings, rows) {
  const cells = headings
    .filter(Boolean)
    .map((heading) => [heading].flat())
    .map(([text, className]) => th({ scope: "col", class: className }, text));
  return div({ class: "table" }, table({}, thead({}, tr({}, cells)), tbody({}, rows)));
}

export const createField = (text, control) => label({ class: "field" }, span({}, text), control);

/** Create a labelled select of `choices`, which are [value, text] pairs. `onChange` receives the value. */
export function createSelectField(text, choices, selectedValue, onChange) {
  const options = choices.map(([value, name]) => option({ value, selected: value === selectedValue }, name));
  const attributes = { name: text, "aria-label": text, onchange: (event) => onChange(event.target.value) };
  return createField(text, select(attributes, options));
}

/** Replace the children of `element`. If a named control had the focus, its replacement gets it. */
export function replaceContent(element, ...children) {
  const focusedName = element.contains(document.activeElement) && document.activeElement.name;
  element.replaceChildren(...flattenChildren(children));
  if (focusedName) element.querySelector(`[name="${CSS.escape(focusedName)}"]`)?.focus();
}

/** A region that is filled asynchronously, with a loading state and an error state. */
export class Panel {
  element = div({ class: "panel" });
  #key;
  #controller;

  /** Show the result of `render(signal)`, unless `inputs` equal those of the previous call, which is aborted. */
  async load(inputs, render, loadingText = "Loading…") {
    const key = JSON.stringify(inputs);
    if (key === this.#key) return;
    this.#key = key;
    this.#controller?.abort();
    const { signal } = (this.#controller = new AbortController());
    this.element.ariaBusy = "true";
    this.element.querySelector(":scope > .loading")?.remove();
    this.element.prepend(p({ class: "loading", role: "status" }, loadingText));
    let content;
    try {
      content = await render(signal);
    } catch (error) {
      const retry = () => {
        this.#key = undefined;
        this.load(inputs, render, loadingText);
      };
      content = div({ class: "error", role: "alert" }, p({}, error.message), button({ onclick: retry }, "Try again"));
    }
    if (signal.aborted) return;
    this.element.ariaBusy = "false";
    replaceContent(this.element, content);
  }
}
