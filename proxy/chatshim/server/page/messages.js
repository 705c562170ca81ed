// The draft's conversation as a list of rows: a role, a box for each text, and JSON for whatever else a turn holds.

import { addTurns, blankTurn } from "./conversation.js";
import { dialectOf } from "./dialects.js";
import { byId, element } from "./dom.js";
import * as draft from "./draft.js";
import { invalidBox, JsonField, membersExcept, membersField, stringField } from "./fields.js";
import * as json from "./json.js";

const ROLES = ["system", "developer", "user", "assistant", "tool"];
/** The keys under which the APIs keep the text of a turn, or of one of its parts. */
const TEXT_KEYS = ["content", "text", "thinking", "output"];

const list = byId("messages");
let shown;

/** The rows are rebuilt only if something other than their own boxes has changed them, which keeps the caret. */
export function showMessages(source) {
  const { system: systemKey, turns: turnsKey } = dialectOf(draft.body);
  const members = new Map(json.entries(draft.text));
  const [system, turns] = [members.get(systemKey), members.get(turnsKey)];
  const previous = shown;
  shown = [turnsKey, system, turns].join();
  if (source && ((source instanceof Node && list.contains(source)) || shown === previous)) return;

  const systemRows = system ? [fixedRow("system", [systemKey], system)] : [];
  const turnRows = turns.startsWith("[")
    ? json.entries(turns).map(([index, turn]) => turnRow([turnsKey, index], turn))
    : [fixedRow("user", [turnsKey], turns)];
  list.replaceChildren(...systemRows, ...turnRows);
}

/** Puts the caret in the first of the blank boxes that end the chat, leaving out the model's own turns. */
export function focusNextTurn() {
  const boxes = [...list.querySelectorAll("[name=content]")];
  const lastWritten = boxes.findLastIndex((box) => box.value || roleOf(box.closest("li")) === "assistant");
  boxes[lastWritten + 1]?.focus();
}

const roleOf = (row) => row?.firstChild.value ?? row?.firstChild.textContent;

const fixedRow = (role, path, content) => row(path, roleLabel(role), contentBoxes(path, content));

function turnRow(path, turn) {
  if (!turn.startsWith("{")) return row(path, roleLabel("?"), [jsonBox(path, turn)]);
  const { role, type } = JSON.parse(turn);
  const members = new Map(json.entries(turn));
  const hasRole = typeof role === "string";
  const textKey = hasRole ? "content" : TEXT_KEYS.find((key) => members.has(key));
  const boxes = textKey ? contentBoxes([...path, textKey], members.get(textKey)) : [];
  const ownKeys = hasRole ? ["role", textKey] : [textKey];
  const others = membersExcept(turn, ownKeys);
  if (others) {
    const field = membersField(codeBox("The message's other fields"), path, () => ownKeys);
    field.show(others);
    boxes.push(field.box);
  }
  return row(path, hasRole ? roleSelect([...path, "role"], role) : roleLabel(String(type ?? "item")), boxes);
}

function row(path, role, boxes) {
  const remove = element("button", { type: "button", className: "quiet", ariaLabel: "Remove message" }, "×");
  remove.addEventListener("click", (click) => {
    const emptied = path.length === 1 && path[0] === dialectOf(draft.body).turns ? "[]" : undefined;
    const invalid = invalidBox(list);
    if (invalid && !boxes.includes(invalid)) return invalid.focus();
    draft.set(path, emptied, click);
    byId("add").focus({ preventScroll: true });
  });
  return element("li", { className: "message" }, role, element("div", {}, ...boxes), remove);
}

const roleLabel = (name) => element("span", { className: "role" }, name.replaceAll("_", " "));

function roleSelect(path, role) {
  const options = [...new Set([...ROLES, role])].map((name) => new Option(name, name, false, name === role));
  const select = element("select", { className: "role", ariaLabel: "Role" }, ...options);
  select.addEventListener("input", () => draft.set(path, JSON.stringify(select.value), select));
  return select;
}

/** Content is a string, or a list of parts that may hold content in turn. A part with no text is shown as JSON. */
function contentBoxes(path, content = "null") {
  if (content === "null" || content.startsWith('"')) return [textBox(path, JSON.parse(content) ?? "")];
  const members = new Map(json.entries(content));
  if (members.has(0)) return [...members].flatMap(([index, part]) => contentBoxes([...path, index], part));
  const key = TEXT_KEYS.find((one) => members.has(one));
  return key ? contentBoxes([...path, key], members.get(key)) : [jsonBox(path, content)];
}

function textBox(path, text) {
  const box = element("textarea", { name: "content", ariaLabel: "Message", rows: 1 });
  box.classList.toggle("reasoning", path.at(-1) === "thinking");
  stringField(box, path).show(text);
  return box;
}

function jsonBox(path, value) {
  const box = codeBox("Part of the message");
  new JsonField(box, (typed = "null") => draft.set(path, typed, box)).show(value);
  return box;
}

const codeBox = (ariaLabel) => element("textarea", { name: "json", className: "code", ariaLabel, spellcheck: false });

byId("add").addEventListener("click", (click) => {
  if (invalidBox(list)) return invalidBox(list).focus();
  const role = roleOf(list.lastChild) === "user" ? "assistant" : "user";
  draft.change(addTurns(draft.text, dialectOf(draft.body), [blankTurn(role)]), click);
  list.lastChild.querySelector("textarea").focus();
});
