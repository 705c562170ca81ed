// Sends the request, and shows its reply as it streams.

import { generate } from "./api.js";
import { byId, counted, element, write, writeOrHide } from "./dom.js";

let running;

export const isRunning = () => Boolean(running);

export const stop = () => running.abort();

/** Gives the first choice as a message, or nothing if it did not finish. */
export async function send(body) {
  running = new AbortController();
  const reply = new Reply();
  byId("reply").hidden = false;
  byId("reply-parts").replaceChildren();
  writeOrHide(byId("reply-error"), "");
  write(byId("reply-state"), "Waiting for the model");
  write(byId("send"), "Stop");
  byId("reply").scrollIntoView({ block: "nearest" });
  try {
    for await (const chunk of generate(body, running.signal)) {
      write(byId("reply-state"), "Streaming");
      reply.add(chunk);
    }
    write(byId("reply-state"), reply.summary);
    return reply.message;
  } catch (error) {
    write(byId("reply-state"), running.signal.aborted ? "Stopped" : "Failed");
    if (!running.signal.aborted) writeOrHide(byId("reply-error"), error.message);
  } finally {
    running = undefined;
    write(byId("send"), "Send");
  }
}

class Reply {
  #parts = new Map();
  #calls = [];
  #started = performance.now();
  #reason;
  #tokens = 0;

  add({ choices, usage }) {
    this.#tokens = usage?.completion_tokens ?? this.#tokens;
    for (const { index, delta = {}, text, finish_reason } of choices) {
      this.#append(index, "reasoning", "Reasoning", delta.reasoning_content);
      this.#append(index, "content", "", delta.content ?? text);
      const legacy = delta.function_call ? [{ index: 0, function: delta.function_call }] : [];
      for (const { index: place, id, function: call } of delta.tool_calls ?? legacy) {
        if (call.name) this.#part(index, `call-${place}`, `Call to ${call.name}`);
        if (call.name && !index) this.#calls[place] = { id, name: call.name };
        this.#append(index, `call-${place}`, "", call.arguments);
      }
      if (!index) this.#reason = finish_reason ?? this.#reason;
    }
  }

  get summary() {
    const seconds = ((performance.now() - this.#started) / 1000).toFixed(1);
    const empty = this.#parts.size ? "" : ", with no text";
    return `Finished: ${this.#reason}${empty} · ${counted(this.#tokens, "token")} · ${seconds} s`;
  }

  get message() {
    const text = (kind) => this.#parts.get(`0 ${kind}`)?.textContent;
    const message = { role: "assistant", content: text("content") ?? "" };
    if (text("reasoning")) message.reasoning_content = text("reasoning");
    if (this.#calls.length) {
      message.tool_calls = this.#calls.map(({ id, name }, place) => ({
        id,
        type: "function",
        function: { name, arguments: text(`call-${place}`) },
      }));
    }
    return message;
  }

  #append(choice, kind, label, text) {
    if (text) this.#part(choice, kind, label).append(text);
  }

  #part(choice, kind, label) {
    const key = `${choice} ${kind}`;
    if (!this.#parts.has(key)) {
      const title = [choice && `Choice ${choice + 1}`, label].filter(Boolean).join(": ");
      const text = element("pre");
      this.#parts.set(key, text);
      byId("reply-parts").append(element("div", { className: kind }, title && element("h3", {}, title), text));
    }
    return this.#parts.get(key);
  }
}
