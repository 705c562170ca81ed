// Adds turns to a request's conversation, in any dialect. Each function takes the body's text and returns a new one.

import * as json from "./json.js";

export const blankTurn = (role) => JSON.stringify({ role, content: "" });

export function addTurns(text, dialect, turns) {
  const path = [dialect.turns];
  const held = json.get(text, path);
  if (!held.startsWith("[")) {
    // The Responses API takes a lone user message as a string.
    text = json.set(text, path, held.startsWith('"') ? `[{"role": "user", "content": ${held}}]` : "[]");
  }
  return turns.reduce((longer, turn) => json.push(longer, path, json.pretty(turn)), text);
}

/** Adds a reply's parts, and then blank turns that answer them. */
export function addReply(text, dialect, parts, continuesLastTurn) {
  const unjoined = [];
  for (const part of parts) {
    const joined = continuesLastTurn && joinLastTurn(text, dialect, part);
    if (joined) text = joined;
    else unjoined.push(part);
  }
  const calls = parts.filter(({ kind }) => kind === "call");
  const answers = calls.length ? dialect.toResults(calls) : [blankTurn("user")];
  return addTurns(text, dialect, [...(unjoined.length ? dialect.toTurns(unjoined) : []), ...answers]);
}

/** Appends a part's text to the same kind of text in the last turn. Returns undefined if that turn has none. */
function joinLastTurn(text, dialect, part) {
  const [index, turn] = json.entries(json.get(text, [dialect.turns])).at(-1);
  const { content, reasoning } = JSON.parse(turn);
  const path = {
    text: Array.isArray(content) ? ["content", content.length - 1, "text"] : ["content"],
    reasoning: [reasoning ? "reasoning" : "reasoning_content"],
  }[part.kind];
  const begun = path && JSON.parse(json.get(turn, path) ?? "null");
  if (typeof begun !== "string") return undefined;
  return json.set(text, [dialect.turns, index, ...path], JSON.stringify(begun + part.text));
}
