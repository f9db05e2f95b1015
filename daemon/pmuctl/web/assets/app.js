// Keeps the page in step with the URL.

import * as api from "./api.js";
import { anchor, byId, empty, fill, handleKey, make } from "./dom.js";
import { filters } from "./filters.js";
import * as format from "./format.js";
import * as state from "./state.js";
import { askSeries, Timeline } from "./timeline.js";
import { annotate } from "./view-annotate.js";
import { diff, flame } from "./view-flame.js";
import { functions } from "./view-functions.js";
import { branches, memory } from "./view-hardware.js";

/**
 * A view is rendered anew when its answers change, and otherwise only updated.
 * @typedef {{nodes: import("./dom.js").Child[], update?: () => void}} Rendering
 * @typedef {{title: string, load: () => unknown[], render(answers: any): Rendering}} View
 */

/** @type {Map<string, View>} */
const VIEWS = new Map(Object.entries({ flame, diff, functions, branches, memory, annotate }));

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const dialog = /** @type {HTMLDialogElement} */ (byId("keys"));
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const timeline = new Timeline();
let turns = 0;
/** @type {{view: View, answers: unknown[], rendering: Rendering} | null} */
let shown = null;

/**
 * Refills an element. The focus stays on what returns with the same id, and the table of functions
 * keeps its place.
 * @param {HTMLElement} parent
 * @param {import("./dom.js").Child[]} children
 * @param {() => void} [finish]
 */
function refill(parent, children, finish) {
  const focused = parent.contains(document.activeElement) && document.activeElement?.id;
  const scrolled = parent.querySelector("#functions")?.scrollTop;
  fill(parent, ...children);
  finish?.();
  parent.querySelector("#functions")?.scrollTo(0, scrolled ?? 0);
  if (focused) document.getElementById(focused)?.focus();
}

/** @param {View} view */
function showFrame(view) {
  const dark = state.get("theme") ? state.get("theme") === "dark" : prefersDark.matches;
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  fill(byId("theme"), dark ? "Light" : "Dark");
  byId("theme").onclick = () => state.go({ theme: dark ? "light" : "dark" }, { replace: true });
  document.title = `${view.title} – pmud`;
  refill(byId("views"), [...VIEWS].map(([name, other]) => {
    const link = anchor({ view: name }, other.title);
    link.id = `view-${name}`;
    if (other === view) link.ariaCurrent = "page";
    return link;
  }));
}

/** @param {any[]} answers */
function showCoverage(answers) {
  /** @type {(api.Answer & {base?: api.Answer}) | ""} */
  const first = answers[0];
  const base = first ? first.base : undefined;
  /** @param {api.Answer} side */
  const ends = (side) => [side.since, side.until].map((time) => Date.parse(time ?? ""));
  const warnings = new Set(answers.flatMap((answer) => answer?.warnings ?? []));
  fill(byId("notices"), ...[...warnings].map((text) => make("p", {}, text)));
  fill(byId("range"), first && first.since && [first.event, format.covered(first)].join(" · "));
  if (first && base?.since) timeline.mark(ends(base), ends(first));
  byId("range").title = base ? `The base covers ${format.covered(base)}` : "";
}

/**
 * @param {View} view
 * @param {unknown[]} answers
 */
function showView(view, answers) {
  /** @param {unknown} answer @param {number} index */
  const same = (answer, index) => answer === shown?.answers[index];
  showCoverage(answers);
  if (shown?.view === view && answers.every(same)) {
    const search = /** @type {HTMLInputElement | null} */ (main.querySelector("[type=search]"));
    if (search && search.value !== state.get("search")) search.value = state.get("search");
    shown.rendering.update?.();
    return;
  }
  shown = { view, answers, rendering: view.render(answers) };
  refill(main, shown.rendering.nodes, shown.rendering.update);
}

/** @param {Error} error */
function showFailure(error) {
  const message = empty(error.message);
  message.setAttribute("role", "alert");
  shown = null;
  showCoverage([]);
  fill(main, message);
}

/** @param {{store: string, running: boolean, stores?: {store: string}[], fleet?: string}} status */
function showStatus({ store, running, stores, fleet }) {
  if (fleet) store = fleet;
  if (stores) store = stores.length === 1 ? stores[0].store : `${stores.length} stores`;
  fill(byId("store"), running ? `${store} · recording` : store);
}

async function update() {
  api.takeToken();
  const turn = ++turns, view = VIEWS.get(state.get("view")) ?? flame;
  /**
   * @template T
   * @param {(value: T) => void} action
   */
  const ifCurrent = (action) => (/** @type {T} */ value) => turn === turns && action(value);

  main.ariaBusy = document.body.ariaBusy = "true";
  showFrame(view);
  timeline.mark();
  // What fails for the others fails for the view too, which says why.
  await Promise.allSettled(api.keepOnly(() => [
    Promise.all(view.load())
      .then(ifCurrent((answers) => showView(view, answers)))
      .catch(ifCurrent(showFailure))
      .then(ifCurrent(() => main.setAttribute("aria-busy", "false"))),
    askSeries().catch(() => null).then(ifCurrent((series) => timeline.show(series))),
    filters().then(ifCurrent((nodes) => refill(byId("filters"), nodes))),
    api.ask("status").then(showStatus),
  ]));
  if (turn === turns) document.body.ariaBusy = "false";
}

function refresh() {
  api.forget();
  update();
}

/** @param {KeyboardEvent} event */
function key(event) {
  if (event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const digits = [...VIEWS.keys()].map((view, index) => [index + 1, () => state.go({ view })]);
  handleKey(event, {
    ...Object.fromEntries(digits),
    "/": () => document.getElementById("search")?.focus(),
    "?": () => dialog.open || dialog.showModal(),
    g: () => document.getElementById("flame")?.focus(),
    t: () => timeline.canvas.focus(),
    r: refresh,
  });
}

byId("refresh").onclick = refresh;
byId("help").onclick = () => dialog.showModal();
byId("close").onclick = () => dialog.close();
prefersDark.onchange = update;
addEventListener("keydown", key);
addEventListener("hashchange", update);
update();
