// The client APIs that the page speaks, one row each. A row has:
//
//   path           the route, under /v1/
//   matches(body)  whether a body is of this API; the first row that matches is used
//   turns, system  the keys that hold the conversation and a separate system prompt
//   format         the path of the reply's format, the path of the schema in that, and a format to start from
//   streaming      the paths to set to true for a streamed reply with a token count
//   read(event)    yields what one event of the stream says: `{finish, tokens}`, or an addition to a part
//   toTurns(parts) the JSON of the turns that repeat a reply's parts in the next request
//   toResults(calls)  the JSON of the blank turns that answer its calls
//
// A part is `{key, choice, kind, text, ...}`, where the kind is "reasoning", "text" or "call". Additions with the
// same key and choice make one part: their texts are joined, and their other fields are kept.

import * as json from "./json.js";

const { stringify } = JSON;
const listed = (value) => (Array.isArray(value) ? value : []);
const textOf = (parts, wanted) => parts.find(({ kind }) => kind === wanted)?.text;

const completions = {
  path: "completions",
  matches: () => true,
  format: {
    path: ["response_format"],
    schema: ["json_schema", "schema"],
    blank: { type: "json_schema", json_schema: { name: "answer" } },
  },
  streaming: [["stream"], ["stream_options", "include_usage"]],

  *read({ choices, usage }) {
    for (const { index: choice, text, finish_reason: finish, reasoning_content, reasoning } of listed(choices)) {
      yield { key: "reasoning", choice, kind: "reasoning", text: reasoning_content ?? reasoning };
      yield { key: "text", choice, kind: "text", text };
      if (!choice) yield { finish };
    }
    yield { tokens: usage?.completion_tokens };
  },
};

const chat = {
  ...completions,
  path: "chat/completions",
  matches: (body) => "messages" in body,
  turns: "messages",

  *read({ choices, usage }) {
    for (const { delta = {}, ...choice } of listed(choices)) {
      yield* completions.read({ choices: [{ ...choice, ...delta, text: delta.content }] });
      const legacyCalls = delta.function_call ? [{ index: 0, function: delta.function_call }] : [];
      for (const { index, id, type, function: call, custom } of delta.tool_calls ?? legacyCalls) {
        const { name, arguments: text = custom?.input } = call ?? custom;
        yield { key: index, choice: choice.index, kind: "call", id, type, name, text };
      }
    }
    yield { tokens: usage?.completion_tokens };
  },

  toTurns(parts) {
    const calls = parts.filter(({ kind }) => kind === "call");
    const toCall = ({ id, type, name, text }) => ({
      id,
      type,
      [type]: type === "custom" ? { name, input: text } : { name, arguments: text },
    });
    const [first] = calls;
    const message = {
      role: "assistant",
      content: textOf(parts, "text") ?? "",
      reasoning_content: textOf(parts, "reasoning"),
      tool_calls: first?.id && calls.map(toCall),
      function_call: first && !first.id ? { name: first.name, arguments: first.text } : undefined,
    };
    return [stringify(message)];
  },

  toResults: (calls) =>
    calls.map(({ id, name }) =>
      stringify(id ? { role: "tool", tool_call_id: id, content: "" } : { role: "function", name, content: "" }),
    ),
};

const RESPONSES_DELTAS = {
  "response.reasoning_text.delta": "reasoning",
  "response.output_text.delta": "text",
  "response.function_call_arguments.delta": "call",
  "response.custom_tool_call_input.delta": "call",
};

const responses = {
  path: "responses",
  matches: (body) => "input" in body,
  turns: "input",
  system: "instructions",
  format: { path: ["text", "format"], schema: ["schema"], blank: { type: "json_schema", name: "answer" } },
  streaming: [["stream"]],

  *read({ type, output_index: key, delta, item, response }) {
    if (type in RESPONSES_DELTAS) yield { key, kind: RESPONSES_DELTAS[type], text: delta };
    if (item?.call_id) {
      // A built-in tool's call has no name and no deltas.
      const text = !item.name && type === "response.output_item.done" ? stringify(item.action ?? item.operation) : "";
      yield { key, kind: "call", name: item.name ?? item.type, item, text };
    }
    if (type === "response.completed" || type === "response.incomplete") {
      yield { finish: response.incomplete_details?.reason ?? response.status, tokens: response.usage?.output_tokens };
    }
  },

  toTurns: (parts) =>
    parts.map(({ kind, text, item }) => {
      const reasoning = { type: "reasoning", summary: [], content: [{ type: "reasoning_text", text }] };
      return stringify({ reasoning, text: { role: "assistant", content: text }, call: item }[kind]);
    }),

  toResults: (calls) =>
    calls.map(({ item }) => stringify({ type: `${item.type}_output`, call_id: item.call_id, output: "" })),
};

const ANTHROPIC_KINDS = { thinking: "reasoning", text: "text", tool_use: "call" };
const isAnthropicBlock = (block) =>
  ["tool_use", "tool_result", "redacted_thinking"].includes(block?.type) ||
  (json.isObject(block) && ("source" in block || "signature" in block));

const messages = {
  path: "messages",
  matches: (body) =>
    "messages" in body &&
    !listed(body.messages).some((message) => message?.tool_calls !== undefined) &&
    !listed(body.tools).some((tool) => tool?.function !== undefined) &&
    (["system", "stop_sequences", "output_config", "output_format"].some((key) => key in body) ||
      listed(body.tools).some((tool) => tool?.input_schema) ||
      listed(body.messages).some((message) => listed(message?.content).some(isAnthropicBlock))),
  turns: "messages",
  system: "system",
  format: { path: ["output_config", "format"], schema: ["schema"], blank: { type: "json_schema" } },
  streaming: [["stream"]],

  *read({ type, index: key, content_block: block, delta, usage }) {
    if (type === "content_block_start") {
      const { id, name, text = block.thinking } = block;
      yield { key, kind: ANTHROPIC_KINDS[block.type], id, name, text };
    } else if (type === "content_block_delta") {
      yield { key, text: delta.text ?? delta.thinking ?? delta.partial_json, signature: delta.signature };
    } else if (type === "message_delta") {
      yield { finish: delta.stop_reason, tokens: usage.output_tokens };
    }
  },

  toTurns(parts) {
    const blocks = parts.map(({ kind, text, id, name, signature = "" }) => {
      if (kind === "call") return json.set(stringify({ type: "tool_use", id, name }), ["input"], text || "{}");
      return stringify(kind === "text" ? { type: "text", text } : { type: "thinking", thinking: text, signature });
    });
    return [`{"role": "assistant", "content": [${blocks.join(", ")}]}`];
  },

  toResults(calls) {
    const content = calls.map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: "" }));
    return [stringify({ role: "user", content })];
  },
};

export const dialectOf = (body) => [messages, chat, responses, completions].find((row) => row.matches(body));
