// All that the page shows is decided by the URL's fragment, which no server sees.

/** @typedef {Record<string, string | null>} Changes An empty or null value removes the key. */

/** The selection flags that a URL may carry besides times and the function. */
export const FILTERS = [
  "unit", "container", "hostname", "event", "pod", "namespace", "cgroup", "comm", "exe", "pid",
  "tid", "uid", "cpu", "mode", "binary", "build", "idle", "precise", "inline", "host", "label",
];
export const BASE_FILTERS = ["base-unit", "base-build", "base-host", "base-label"];

/** @type {Changes} */
export const NO_RANGES = {
  since: null, until: null, split: null, "base-since": null, "base-until": null,
};

export function current() {
  return new URLSearchParams(location.hash.slice(1));
}

/** @param {string} key */
export function get(key) {
  return current().get(key) ?? "";
}

/**
 * The link to the present state with these changes.
 * @param {Changes} changes
 */
export function link(changes) {
  const state = current();
  for (const [key, value] of Object.entries(changes)) {
    if (value) state.set(key, value);
    else state.delete(key);
  }
  return `#${state}`;
}

/**
 * @param {Changes} changes
 * @param {{replace?: boolean}} options To replace is to leave no entry in the history.
 */
export function go(changes, { replace = false } = {}) {
  const url = link(changes);
  if (url === (location.hash || "#")) return;
  if (replace) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  dispatchEvent(new Event("hashchange"));
}

/**
 * Those keys of the state, with all their values.
 * @param {string[]} keys
 */
export function pick(keys) {
  return [...current()].filter(([key]) => keys.includes(key));
}

/**
 * The entries that have a value.
 * @param {Record<string, string>} values
 */
export function given(values) {
  return Object.entries(values).filter(([, value]) => value);
}

/** The range that the timeline shows. */
export function extent() {
  return given({ since: get("from"), until: get("to") });
}

/** The range that the views show, and the filters. */
export function selection() {
  const range = given({ since: get("since") || get("from"), until: get("until") || get("to") });
  return [...range, ...pick(FILTERS)];
}

/** The selection, narrowed to the chosen function if there is one. */
export function selectionOfFunction() {
  const binary = get("symbol") && get("in");
  const others = selection().filter(([key]) => !binary || key !== "binary");
  return [...others, ...given({ symbol: get("symbol"), binary })];
}
