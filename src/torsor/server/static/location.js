// The view's state is the URL's fragment, so a link, a reload and the Back button all restore it.

export const readState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** Return the fragment for `state`, without its empty values. */
export const formatFragment = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;

/** Merge `changes` into the state. With `replace`, no history entry is added. */
export function updateState(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", formatFragment({ ...readState(), ...changes }));
  dispatchEvent(new HashChangeEvent("hashchange"));
}
