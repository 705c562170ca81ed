// Requests to start from.

import { chosenStatus } from "./models.js";

const system = (content) => ({ role: "system", content });
const user = (content) => ({ role: "user", content });
const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

export const EXAMPLES = {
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
    tool_choice: "required",
    parallel_tool_calls: false,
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
