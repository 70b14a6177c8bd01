// The entity search, which follows the ARIA combobox pattern.

import { getJson } from "./api.js";
import { tags } from "./dom.js";
import { createTypeBadge, formatCount, getDisplayName, getReference } from "./labels.js";
import { formatFragment } from "./location.js";

const { li, small, span } = tags;
const DEBOUNCE_MILLISECONDS = 100;

export function initialiseSearch() {
  const [input, popup, list, status] = ["search", "search-popup", "search-results", "search-status"].map((id) =>
    document.getElementById(id),
  );
  let [entities, activeIndex, controller, pendingSearch] = [[], 0, null, null];

  function setExpanded(isExpanded) {
    popup.hidden = !isExpanded;
    input.ariaExpanded = String(isExpanded);
    if (isExpanded) return;
    controller?.abort();
    input.removeAttribute("aria-activedescendant");
  }

  function activateOption(index) {
    activeIndex = (index + entities.length) % entities.length;
    for (const [position, option] of [...list.children].entries()) option.ariaSelected = position === activeIndex;
    list.children[activeIndex].scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", `search-option-${activeIndex}`);
  }

  function openEntity(entity) {
    input.value = "";
    setExpanded(false);
    location.hash = formatFragment({ entity: getReference(entity) });
  }

  function createOption(entity, index) {
    const name = getDisplayName(entity);
    const aliases = new Set([...(entity.name?.split("|") ?? []), entity.label]).difference(new Set([name]));
    return li(
      { id: `search-option-${index}`, role: "option", onclick: () => openEntity(entity) },
      span({}, name, " ", createTypeBadge(entity)),
      small({}, [...aliases, `${formatCount(entity.degree)} edges`].join(" · ")),
    );
  }

  async function searchEntities() {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MILLISECONDS));
    if (signal.aborted) return;
    status.textContent = "Searching…";
    setExpanded(true);
    try {
      entities = await getJson("entities", { search: input.value }, signal);
      status.textContent = entities.length ? "" : "No entity matches.";
    } catch (error) {
      if (signal.aborted) return;
      [entities, status.textContent] = [[], error.message];
    }
    list.replaceChildren(...entities.map(createOption));
    if (entities.length) activateOption(0);
  }

  input.addEventListener("input", () => (pendingSearch = searchEntities()));
  input.addEventListener("blur", () => setExpanded(false));
  popup.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus in the input
  input.addEventListener("keydown", async (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      if (popup.hidden) pendingSearch = searchEntities();
      else if (entities.length) activateOption(activeIndex + step);
    } else if (event.key === "Enter" && !event.isComposing) {
      await pendingSearch;
      if (!popup.hidden && entities.length) openEntity(entities[activeIndex]);
    } else if (event.key === "Escape") {
      setExpanded(false);
    }
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input, textarea")) return;
    event.preventDefault();
    input.focus();
  });
  input.disabled = false;
}
