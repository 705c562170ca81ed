// The Requests view: a live list of the recorded requests. It shows the chosen one, or else the newest.

import { recordings } from "./api.js";
import { byId, counted, element, write, writeOrHide } from "./dom.js";
import { cacheVerdict, outcome, showRecording } from "./recording.js";

const POLL_MS = 1000;

const list = byId("recordings");
/** The row of each listed request, `{summary, item, button}`, by `keyOf`. Rows are kept so that focus is. */
let rows = new Map();
/** The key of the request that the user chose. Until there is one, the view follows the newest. */
let chosen;
let refreshing;

/** A client may give several requests the same id. */
const keyOf = ({ id, started }) => `${started} ${id}`;

async function refresh() {
  refreshing?.abort();
  const { signal } = (refreshing = new AbortController());
  try {
    const summaries = await recordings(signal);
    showList(summaries);
    showNotice(summaries.length ? "" : `No requests yet. Point an app at ${new URL("../v1", document.baseURI)}.`);
  } catch (error) {
    if (signal.aborted) return;
    showList([]);
    showNotice(error.message);
  }
}

function showNotice(text) {
  writeOrHide(byId("recordings-notice"), text);
  byId("recordings-card").hidden = Boolean(text);
}

function showList(summaries) {
  const earlier = rows;
  rows = new Map(summaries.map((summary) => [keyOf(summary), drawRow(summary, earlier.get(keyOf(summary)))]));
  for (const [key, { item }] of earlier) if (!rows.has(key)) item.remove();
  [...rows.values()].forEach(({ item }, place) => {
    if (list.children[place] !== item) list.insertBefore(item, list.children[place] ?? null);
  });
  write(byId("recordings-count"), counted(rows.size, "request"));
  if (!rows.size) chosen = undefined;
  showChoice();
}

/** A chosen request stays on show after newer ones have pushed it out of the list. */
function showChoice() {
  const current = chosen ?? rows.keys().next().value;
  for (const [key, { button }] of rows) button.ariaCurrent = String(key === current);
  byId("follow").hidden = !chosen;
  if (rows.has(current) || !chosen) showRecording(rows.get(current)?.summary);
}

function choose(key) {
  chosen = key;
  showChoice();
}

function drawRow(summary, row) {
  if (row && row.summary.status === summary.status) return row;
  const button = row?.button ?? element("button", { type: "button", onclick: () => choose(keyOf(summary)) });
  const cell = (className, text) => element("span", { className }, text);
  const toned = (className, { tone, text }) => cell(`${className} ${tone}`, text);
  button.replaceChildren(
    cell("time", new Date(summary.started * 1000).toLocaleTimeString("en-GB")),
    cell("preview", summary.preview || summary.path),
    cell("model", [summary.key_name, summary.model].filter(Boolean).join(" · ")),
    toned("cache", cacheVerdict(summary)),
    toned("outcome", outcome(summary)),
  );
  return { summary, button, item: row?.item ?? element("li", {}, button) };
}

const isShown = () => location.hash === "#requests";

function showView() {
  byId("workbench").hidden = isShown();
  byId("requests-view").hidden = !isShown();
  for (const link of byId("views").children) link.ariaCurrent = String((link.hash === "#requests") === isShown());
  if (isShown()) refresh();
}

async function poll() {
  if (isShown() && !document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

byId("follow").addEventListener("click", () => choose(undefined));
byId("key").addEventListener("input", () => showList([]));
addEventListener("hashchange", showView);
showView();
setTimeout(poll, POLL_MS);
