// The menus and chips above the timeline.

import { ask } from "./api.js";
import { make, menu } from "./dom.js";
import * as state from "./state.js";

const MENUS = { unit: "Unit", container: "Container", hostname: "Host", event: "Event" };
const CHOICES_MAX = "500";
const SPANS = [
  ["", "All"], ["15min", "Last 15 min"], ["1h", "Last hour"], ["6h", "Last 6 hours"],
  ["1d", "Last day"], ["7d", "Last 7 days"], ["30d", "Last 30 days"],
];

/**
 * The values of a key in the timeline's range, the busiest first.
 * @param {string} key
 */
async function choices(key) {
  /** @type {{rows: Record<string, string | null>[]}} */
  const { rows } = await ask("query", [...state.extent(), ["by", key], ["limit", CHOICES_MAX]]);
  return rows.flatMap((row) => row[key] ?? []).map((value) => [value, value]);
}

/** @param {string[]} entry */
function chip([key, value]) {
  const text = `✕ ${key} ${value}`;
  const button = make("button", { className: "chip", title: "Remove this filter" }, text);
  button.onclick = () => {
    const kept = [...state.current()].filter((other) => other[0] !== key || other[1] !== value);
    location.hash = new URLSearchParams(kept).toString();
  };
  return button;
}

/** @param {string[][][]} lists The choices of each menu. */
function build(lists) {
  const spans = state.get("to") ? [...SPANS, [state.get("from"), "Magnified"]] : SPANS;
  const menus = Object.entries(MENUS).map(([key, title], index) => {
    const useful = key !== "event" || lists[index].length > 1 || state.get(key);
    return useful && menu(title, key, [["", key === "event" ? "Default" : "All"], ...lists[index]]);
  });
  const hosts = state.get("view") === "diff" && state.get("hostname");
  const others = state.pick([...state.FILTERS, "base-build", "base-host", "base-label"])
    .filter(([key, value]) => !(key in MENUS || (hosts && key === "base-host")) ||
      value !== state.get(key));
  const compares = state.get("view") === "diff" && (state.get("unit") || state.get("base-unit"));
  return [
    menu("Time", "from", spans, { ...state.NO_RANGES, to: null }),
    ...menus,
    compares && menu("Base unit", "base-unit", [["", "The same"], ...lists[0]]),
    hosts && menu("Base host", "base-host", [["", "The same"], ["*", "The rest"], ...lists[2]]),
    ...others.map(chip),
  ];
}

/** A menu whose choices cannot be had still shows its value, so that a bad one can be undone. */
export async function filters() {
  return build(await Promise.all(Object.keys(MENUS).map((key) => choices(key).catch(() => []))));
}
