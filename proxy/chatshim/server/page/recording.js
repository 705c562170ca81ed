// Shows one recorded request: its prompt with the point of the cache miss, the model's raw text, and the reply.

import { recording } from "./api.js";
import { byId, counted, element, write, writeFacts, writeOrHide } from "./dom.js";
import * as draft from "./draft.js";
import * as editor from "./editor.js";
import { pretty } from "./json.js";
import { withSigns } from "./tokens.js";

const CONTEXT_BEFORE = 30;
const CONTEXT_AFTER = 60;
const FIELD_NAMES = { request: "body", output: "raw output" };

/** The summary of the request that is shown or being fetched. */
let wanted;
let fetching;
let shown;

const seconds = (ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);

export function outcome({ status, error, ms }) {
  if (status === null) return { tone: "", text: "running" };
  if (status === 499) return { tone: "warn", text: "client left" };
  if (error || status >= 400) return { tone: "bad", text: `failed: ${error ?? status}` };
  return { tone: "", text: seconds(ms) };
}

export function cacheVerdict({ cache: { diverged_at: at, closest } }) {
  if (at !== null) return { tone: "warn", text: `cache miss at ${at.toLocaleString("en")}` };
  return closest ? { tone: "good", text: "extends a prompt" } : { tone: "", text: "" };
}

/** Fetches and shows a request, unless it is shown already. Without a summary, nothing is shown. */
export async function showRecording(summary) {
  if (summary === wanted) return;
  wanted = summary;
  fetching?.abort();
  const { signal } = (fetching = new AbortController());
  try {
    shown = summary && (await recording(summary, signal));
  } catch {
    if (signal.aborted) return;
    shown = wanted = undefined; // The next refresh of the list tries again, or says what is wrong.
  }
  byId("recording").hidden = !shown;
  if (shown) draw(shown);
}

function draw(details) {
  const { id, path, usage, first_token_ms: firstToken, changes, truncated, body } = details;
  write(byId("recording-title"), `POST ${path}`);
  const facts = [
    id,
    usage && `${counted(usage.prompt, "token")} in, ${usage.cached.toLocaleString("en")} of them cached`,
    usage && `${usage.completion.toLocaleString("en")} out`,
    firstToken !== null && `first after ${seconds(firstToken)}`,
    outcome(details).text,
  ];
  write(byId("recording-facts"), facts.filter(Boolean).join(" · "));
  const cut = truncated.map((field) => FIELD_NAMES[field] ?? field).join(", ");
  writeOrHide(byId("recording-truncated"), cut && `Too long to be recorded whole: ${cut}.`);
  byId("open-recording").disabled = truncated.includes("request");

  drawPrompt(details);
  byId("recorded-output").replaceChildren(...drawAttempts(details));
  byId("recorded-reply").replaceChildren(...drawReply(details.reply));
  writeFacts(byId("recorded-changes"), changes.map(({ rule, detail }) => [rule, detail]));
  byId("recorded-unchanged").hidden = changes.length > 0;
  write(byId("recorded-body"), typeof details.request === "string" ? body : pretty(body));
}

function drawPrompt({ prompt: rendered, server_chat: chat, attempts, cache: { diverged_at: at, closest, expected } }) {
  const prompt = rendered ?? chat;
  const box = byId("recorded-prompt");
  write(byId("recorded-prompt-title"), chat ? "What the server got to render" : "What the model saw");
  byId("miss").hidden = at === null;
  write(byId("cache-note"), at === null && closest ? `Extends ${closest}` : "");
  if (prompt === null) return box.replaceChildren(note(attempts.length ? "Token ids." : "No prompt was sent."));
  if (at === null) {
    box.replaceChildren(prompt);
    box.scrollTop = box.scrollHeight;
    return;
  }
  // The offset counts code points, and a string's own indexes do not.
  const characters = [...prompt];
  const text = (start, end) => characters.slice(Math.max(start, 0), end).join("");
  const mark = element("mark", { title: "The cache miss begins here" }, withSigns(characters[at]));
  box.replaceChildren(text(0, at), element("span", { className: "missed" }, mark, text(at + 1)));
  box.scrollTop = mark.offsetTop - box.clientHeight / 3;

  const share = Math.ceil(100 * (1 - at / characters.length));
  const place = `The prompt leaves that of ${closest} at character ${at.toLocaleString("en")}`;
  write(byId("miss-place"), `${place}. The last ${share}% of it misses that request's cache.`);
  const excerpt = (rest) => [withSigns(text(at - CONTEXT_BEFORE, at)), element("b", {}, withSigns(rest))];
  byId("miss-earlier").replaceChildren(...excerpt([...expected].slice(0, CONTEXT_AFTER).join("")));
  byId("miss-now").replaceChildren(...excerpt(text(at, at + CONTEXT_AFTER)));
}

function drawAttempts({ attempts, prompt: rendered, server_chat: chat, status }) {
  if (status === null) return [note("The model is writing.")];
  if (!attempts.length) return [note("The model was not asked.")];
  return attempts.flatMap(({ choice, prompt, output }, place) => {
    const title = attempts.length > 1 && `Attempt ${place + 1}${choice ? `, choice ${choice + 1}` : ""}`;
    const ownPrompt = element("details", {}, element("summary", {}, "Its prompt"), element("pre", {}, prompt));
    return [...part(title, output || note("No text.")), ...(prompt && prompt !== (rendered ?? chat) ? [ownPrompt] : [])];
  });
}

function drawReply(reply) {
  if (!reply) return [];
  const parts = reply.choices.flatMap(({ index, message, finish_reason: finish }) => [
    reply.choices.length > 1 && element("h3", {}, `Choice ${index + 1}`),
    message.reasoning && part("Reasoning", message.reasoning),
    message.content && part(message.reasoning && "Answer", message.content),
    ...message.tool_calls.map((call) => part(`Call to ${call.name}`, call.arguments)),
    finish && note(`Finished: ${finish}`),
  ]);
  const error = reply.error && element("p", { className: "notice" }, reply.error.message);
  return [...parts, error].flat().filter(Boolean);
}

const note = (text) => element("span", { className: "note" }, text);
const part = (title, content) => [...(title ? [element("h3", {}, title)] : []), element("pre", {}, content)];

byId("open-recording").addEventListener("click", () => {
  draft.stopStoring(shown.body);
  editor.open(shown.body);
  location.hash = "";
});
