// The Request panel: three tabs that show the same draft as a chat, a raw prompt or JSON.

import { dialectOf } from "./dialects.js";
import { byId, keepLastUsedInView, write } from "./dom.js";
import * as draft from "./draft.js";
import { exampleText } from "./examples.js";
import { invalidBox, JsonField, markProblem, membersExcept, membersField, stringField, TextField } from "./fields.js";
import * as json from "./json.js";
import { showMessages } from "./messages.js";
import { withChosenModel } from "./models.js";

const FIRST_EXAMPLES = { chat: "Chat", prompt: "Empty prompt" };

let mode = "chat";

/** Opens a body on the JSON tab, exactly as it is. Undo brings back what was there. */
export function open(text) {
  mode = "json";
  draft.change(text);
}

/** Says what keeps the request from being sent, if anything does. */
export const problem = () => invalidBox(byId("editor"))?.validationMessage;

const bodyField = new TextField(byId("json"), (text) => draft.change(text, byId("json")), { exactPaste: true });
const promptField = stringField(byId("prompt"), ["prompt"]);
const toolsField = new JsonField(byId("tools"), (tools) => draft.set(["tools"], tools, byId("tools")));
const schemaField = new JsonField(byId("schema"), saveSchema);
const othersField = membersField(byId("fields"), [], () => [dialectOf(draft.body).turns ?? "prompt"]);

function currentSchema() {
  const { format } = dialectOf(draft.body);
  return json.get(draft.text, [...format.path, ...format.schema]);
}

/** A format that holds a schema keeps its other settings, such as `strict`. Any other format is replaced. */
function saveSchema(schema) {
  const { format } = dialectOf(draft.body);
  const held = currentSchema() ? json.get(draft.text, format.path) : json.pretty(JSON.stringify(format.blank));
  draft.set(format.path, schema && json.set(held, format.schema, schema), byId("schema"));
}

/** Returns the tab, other than JSON, that can show a body. */
function formOf(body) {
  if (!body) return undefined;
  if (dialectOf(body).turns) return "chat";
  return typeof (body.prompt ?? "") === "string" ? "prompt" : undefined;
}

function show(source) {
  if (mode !== "json") mode = formOf(draft.body) ?? "json";
  document.querySelector(`[name=mode][value=${mode}]`).checked = true;
  for (const part of document.querySelectorAll("[data-modes]")) {
    part.hidden = !part.dataset.modes.split(" ").includes(mode);
  }
  if (!source) for (const box of byId("editor").querySelectorAll("textarea")) markProblem(box);
  markProblem(bodyField.box, draft.problem);
  if (mode === "json") bodyField.show(draft.text);
  else showForm(source);
  write(byId("route"), draft.body ? `/v1/${dialectOf(draft.body).path}` : "");
  byId("tidy").disabled = !draft.body;
  byId("undo").disabled = !draft.canUndo();
  byId("redo").disabled = !draft.canRedo();
}

/** Each member of the body is shown in one place, so that no control is overruled by another. */
function showForm(source) {
  const { turns, system, format } = dialectOf(draft.body);
  if (turns) showMessages(source);
  else promptField.show(draft.body.prompt ?? "");

  const schema = currentSchema();
  const shownKeys = [...(turns ? [turns, system, "tools"] : ["prompt"]), "model", schema && format.path[0]];
  const others = membersExcept(draft.text, shownKeys);
  const values = [[toolsField, json.get(draft.text, ["tools"])], [schemaField, schema], [othersField, others]];
  for (const [field, value] of values.filter(([{ box }]) => box !== source)) {
    if (!source || (value && !field.box.value)) field.box.closest("details").open = Boolean(value);
    if (source) field.show(value);
    else field.reset(value);
  }
  write(byId("field-names"), json.entries(others ?? "{}").map(([key]) => key).join(", "));
}

/** A tab with a mistake in it stays open, since leaving it would lose what was typed. */
function switchTo(wanted) {
  const invalid = invalidBox(byId("editor"));
  if (invalid) {
    show(invalid);
    return invalid.focus();
  }
  mode = wanted;
  if (wanted === "json" || wanted === formOf(draft.body)) return show();
  const earlier = draft.findEarlier((body) => formOf(body) === wanted);
  draft.change(earlier ? withChosenModel(earlier) : exampleText(FIRST_EXAMPLES[wanted]));
}

draft.onChange(show);
keepLastUsedInView(byId("form"));
for (const radio of document.getElementsByName("mode")) radio.addEventListener("change", () => switchTo(radio.value));
byId("undo").addEventListener("click", draft.undo);
byId("redo").addEventListener("click", draft.redo);
byId("tidy").addEventListener("click", () => draft.change(json.pretty(draft.text)));
