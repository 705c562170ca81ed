// Ties the panels together: each edit is explained, and Send generates.

import { asCurl, explain } from "./api.js";
import { byId, copyOnClick, element, writeOrHide } from "./dom.js";
import * as editor from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { chosenModel, refreshModels } from "./models.js";
import { showPlan } from "./plan.js";
import * as reply from "./reply.js";

const TYPING_MS = 150;
const POLL_MS = 5000;

let explaining;
let typing;

/** A `model` in the request itself wins over the one that is chosen. */
const request = () => ({ model: chosenModel(), ...editor.read() });

function report(error) {
  writeOrHide(byId("error"), error?.message ?? "");
  byId("plan").classList.toggle("stale", Boolean(error));
}

async function follow() {
  explaining?.abort();
  const { signal } = (explaining = new AbortController());
  try {
    showPlan(await explain(request(), signal));
    report();
  } catch (error) {
    if (!signal.aborted) report(error);
  }
}

async function poll() {
  if (!document.hidden && (await refreshModels())) follow();
  setTimeout(poll, POLL_MS);
}

function afterTyping(action) {
  clearTimeout(typing);
  typing = setTimeout(action, TYPING_MS);
}

async function sendOrStop() {
  if (reply.isRunning()) return reply.stop();
  let body;
  try {
    body = request();
  } catch (error) {
    return report(error);
  }
  const keep = byId("keep");
  keep.hidden = true;
  const message = await reply.send(body);
  keep.hidden = !message || !editor.isChat();
  keep.onclick = () => {
    editor.addReply(message);
    byId("reply").hidden = true;
  };
}

function markExample(chosen) {
  for (const button of byId("examples").children) button.ariaPressed = String(button === chosen);
}

function offerExamples() {
  for (const name of Object.keys(EXAMPLES)) {
    const button = element("button", { type: "button" }, name);
    button.addEventListener("click", () => {
      editor.load(EXAMPLES[name]);
      markExample(button);
      byId("reply").hidden = !reply.isRunning();
      follow();
    });
    byId("examples").append(button);
  }
  editor.load(EXAMPLES.Chat);
  markExample(byId("examples").firstElementChild);
}

byId("editor").addEventListener("input", () => {
  markExample();
  afterTyping(follow);
});
byId("editor").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  if (!reply.isRunning()) sendOrStop();
});
byId("model").addEventListener("input", follow);
byId("key").addEventListener("input", () => afterTyping(() => refreshModels().then(follow)));
byId("send").addEventListener("click", sendOrStop);
copyOnClick(byId("copy-curl"), () => asCurl(request()));
offerExamples();
refreshModels().then(follow);
setTimeout(poll, POLL_MS);
