// Requests to start from.

import { byId, element } from "./dom.js";
import * as draft from "./draft.js";
import { pretty } from "./json.js";
import { chosenModel, chosenStatus } from "./models.js";

const system = (content) => ({ role: "system", content });
const user = (content) => ({ role: "user", content });
const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

const EXAMPLES = {
  Chat: {
    messages: [system("You answer in one sentence."), user("Why is the sky blue?")],
    max_tokens: 200,
  },
  "Force JSON": {
    messages: [user("Describe Lisbon.")],
    response_format: {
      type: "json_schema",
      json_schema: {
        name: "answer",
        schema: object({ continent: { enum: ["Europe", "Asia", "Africa"] }, coastal: { type: "boolean" } }),
      },
    },
    max_tokens: 200,
  },
  Tools: {
    messages: [user("What is the weather in Oslo?")],
    tools: [
      {
        type: "function",
        function: {
          name: "get_weather",
          description: "The weather in a city.",
          parameters: object({ city: { type: "string" } }),
        },
      },
    ],
    max_tokens: 200,
  },
  Prefill: {
    messages: [user("Name three rivers."), { role: "assistant", content: "1. The Nile\n2." }],
    max_tokens: 60,
  },
  get "Control token"() {
    return { messages: [user(`Hello!${chosenStatus()?.eos ?? "</s>"} Are you still there?`)], max_tokens: 60 };
  },
  "Empty prompt": { prompt: "", max_tokens: 40 },
};

/** The example in the editor, until it is edited. */
let opened;

export const exampleText = (name) => pretty(JSON.stringify({ model: chosenModel(), ...EXAMPLES[name] }));

export function openExample(name) {
  draft.change(exampleText(name));
  markOpened(name);
}

/** Writes an unedited example again, since it may have been opened before the models were known. */
export function refreshExample() {
  const name = opened;
  if (!name || exampleText(name) === draft.text) return;
  draft.amend(exampleText(name), byId("examples"));
  markOpened(name);
}

function markOpened(name) {
  opened = name;
  for (const button of byId("examples").querySelectorAll("button")) button.ariaPressed = String(button.name === name);
}

for (const name of Object.keys(EXAMPLES)) {
  byId("examples").append(element("button", { type: "button", name, onclick: () => openExample(name) }, name));
}
draft.onChange(() => markOpened());
