// The Reply panel: sends the draft, shows the reply as it streams, and can add it to the chat that it answers.

import { explain, generate } from "./api.js";
import { addReply } from "./conversation.js";
import { dialectOf } from "./dialects.js";
import { byId, counted, element, keepingScroll, onSingleClick, write, writeOrHide } from "./dom.js";
import * as draft from "./draft.js";
import * as json from "./json.js";
import { focusNextTurn } from "./messages.js";

/** The finish reasons, in any API, of a reply that was cut short. */
const CUT_SHORT = ["length", "max_output_tokens", "max_tokens", "model_context_window_exceeded"];

/** The reply in the panel, if there is one. */
let reply;

class Reply {
  /** One of "running", "finished", "stopped" and "failed". */
  state = "running";
  dialect = dialectOf(draft.body);
  #request = draft.text;
  #abort = new AbortController();
  #parts = new Map();
  #continuesLastTurn = false;
  #finish;
  #tokens = 0;

  async run() {
    const { signal } = this.#abort;
    const started = performance.now();
    write(byId("reply-state"), "Waiting for the model");
    try {
      this.#continuesLastTurn = await this.#isPrefill();
      for await (const event of generate(this.#request, this.dialect, signal)) {
        write(byId("reply-state"), "Streaming");
        keepingScroll(byId("reply-body"), () => {
          for (const update of this.dialect.read(event)) this.#apply(update);
        });
      }
      if (!this.#finish) throw new Error("The reply broke off.");
      const seconds = ((performance.now() - started) / 1000).toFixed(1);
      const empty = this.#shownParts.length ? "" : ", with no text";
      this.#end("finished", `Finished: ${this.#finish}${empty} · ${counted(this.#tokens, "token")} · ${seconds} s`);
    } catch (error) {
      if (signal.aborted) return this.#end("stopped", "Stopped");
      keepingScroll(byId("reply-body"), () => writeOrHide(byId("reply-error"), error.message));
      this.#end("failed", "Failed");
    }
  }

  stop() {
    this.#abort.abort();
  }

  /** Whether the draft still holds the conversation that was sent. Settings such as the model may differ. */
  get answersDraft() {
    const keys = [this.dialect.system, this.dialect.turns ?? "prompt"].filter(Boolean);
    const input = (text) => keys.map((key) => json.pretty(json.get(text, [key]) ?? "null")).join();
    return Boolean(draft.body) && dialectOf(draft.body) === this.dialect && input(draft.text) === input(this.#request);
  }

  /** The parts of the first choice that can go into a chat. A call that was cut short cannot. */
  get keepableParts() {
    if (!this.dialect.turns || !["finished", "stopped"].includes(this.state)) return [];
    const isWhole = this.state === "finished" && !CUT_SHORT.includes(this.#finish);
    return this.#shownParts.filter(({ choice, kind }) => !choice && (isWhole || kind !== "call"));
  }

  addToDraft(click) {
    draft.change(addReply(draft.text, this.dialect, this.keepableParts, this.#continuesLastTurn), click);
  }

  get #shownParts() {
    return [...this.#parts.values()].filter(({ box }) => box);
  }

  /** Whether a last assistant turn is continued depends on the request and the server, so the plan is asked. */
  async #isPrefill() {
    const turns = draft.body[this.dialect.turns];
    if (!Array.isArray(turns) || turns.at(-1)?.role !== "assistant") return false;
    const { changes } = await explain(this.#request, this.#abort.signal);
    return changes.some(({ rule, detail }) => rule === "prefill" && detail.includes("is continued"));
  }

  #apply({ finish, tokens, key, choice = 0, text, ...fields }) {
    this.#finish = finish ?? this.#finish;
    this.#tokens = tokens ?? this.#tokens;
    if (key === undefined) return;
    const place = `${choice} ${key}`;
    const part = this.#parts.get(place) ?? { choice, text: "" };
    for (const [name, value] of Object.entries(fields)) part[name] = value ?? part[name];
    part.text += text ?? "";
    if (part.text || part.name) (part.box ??= drawPart(part)).append(text ?? "");
    this.#parts.set(place, part);
  }

  #end(state, summary) {
    this.state = state;
    write(byId("reply-state"), summary);
  }
}

/** Adds a titled box for a part to the panel, and returns the box. */
function drawPart({ choice, kind, name }) {
  const label = { reasoning: "Reasoning", call: `Call to ${name}` }[kind];
  const title = [choice && `Choice ${choice + 1}`, label].filter(Boolean).join(": ");
  const box = element("pre");
  byId("reply-parts").append(element("div", { className: kind }, title && element("h3", {}, title), box));
  return box;
}

export async function send() {
  if (reply?.state === "running") return;
  byId("reply-parts").replaceChildren();
  writeOrHide(byId("reply-error"), "");
  reply = new Reply();
  showControls();
  byId("reply").scrollIntoView({ block: "nearest" });
  await reply.run();
  keepingScroll(byId("reply-body"), showControls);
  byId("reply").scrollIntoView({ block: "nearest" });
}

/** Closes a failed reply, once the request, the key or the server has changed and its error may no longer hold. */
export function dismissFailure() {
  if (reply?.state === "failed") reply = undefined;
  showControls();
}

function showControls() {
  const isRunning = reply?.state === "running";
  const isCurrent = reply?.answersDraft;
  byId("send").ariaDisabled = String(isRunning);
  byId("stop").hidden = !isRunning;
  byId("reply").hidden = !reply;
  byId("reply-outdated").hidden = Boolean(isCurrent);
  byId("keep").hidden = !isCurrent || !reply.keepableParts.length;
}

draft.onChange(dismissFailure);
onSingleClick(byId("stop"), () => reply.stop());
onSingleClick(byId("keep"), (click) => {
  const kept = reply;
  reply = undefined;
  kept.addToDraft(click);
  focusNextTurn();
});
