// Ties the panels together: each edit is explained, and Send generates.

import { apiKey, explain } from "./api.js";
import { asCurl } from "./curl.js";
import { dialectOf } from "./dialects.js";
import { byId, copyOnClick, onSingleClick, writeOrHide } from "./dom.js";
import * as draft from "./draft.js";
import * as editor from "./editor.js";
import { openExample, refreshExample } from "./examples.js";
import { chosenStatus, refreshModels } from "./models.js";
import { markOutdated, showPlan } from "./plan.js";
import * as reply from "./reply.js";

const TYPING_MS = 150;
/** An answer that comes sooner than this replaces the plan without a flicker. */
const PATIENCE_MS = 400;
const POLL_MS = 3000;

let explaining;
let overdue;
/** Whether the last explanation failed for a reason that may pass, such as a server that is down. */
let shouldRetry = false;

function debounced(action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, TYPING_MS);
  };
}

async function explainDraft() {
  explaining?.abort();
  const { signal } = (explaining = new AbortController());
  shouldRetry = false;
  if (editor.problem()) return settle(editor.problem());
  overdue ??= setTimeout(showWaiting, PATIENCE_MS);
  try {
    const plan = await explain(draft.text, signal);
    if (signal.aborted) return;
    settle("");
    showPlan(plan);
  } catch (error) {
    if (signal.aborted) return;
    shouldRetry = error.status !== 400;
    settle(error.message);
  }
}

function showWaiting() {
  writeOrHide(byId("error"), "");
  markOutdated("Waiting for the server.");
}

function settle(error) {
  clearTimeout(overdue);
  overdue = undefined;
  writeOrHide(byId("error"), error);
  if (error) markOutdated("The request could not be explained.");
}

const explainSoon = debounced(explainDraft);

function onServersChanged() {
  refreshExample();
  if (chosenStatus()?.ready) reply.dismissFailure();
  explainSoon();
}

async function poll() {
  if (!document.hidden) {
    if (await refreshModels()) onServersChanged();
    else if (shouldRetry) explainDraft();
  }
  setTimeout(poll, POLL_MS);
}

function send() {
  if (editor.problem()) explainDraft();
  else reply.send();
}

function curlCommand() {
  if (editor.problem()) return undefined;
  byId("key-note").hidden = !apiKey();
  return asCurl(draft.text, dialectOf(draft.body));
}

draft.onChange(explainSoon);
// A box with a mistake in it leaves the draft as it was.
byId("editor").addEventListener("input", ({ target }) => target.ariaInvalid && explainSoon());
byId("editor").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  send();
});
byId("key").addEventListener("input", reply.dismissFailure);
byId("key").addEventListener("input", debounced(() => refreshModels().then(onServersChanged)));
onSingleClick(byId("send"), send);
copyOnClick(byId("copy-curl"), curlCommand);

if (!draft.restore()) openExample("Chat");
poll();
