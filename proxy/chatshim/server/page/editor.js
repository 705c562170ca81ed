// The request, as a form. `load` and `read` turn a body into the form and back.

import { byId, pretty } from "./dom.js";

const list = byId("messages");
const roles = [...byId("message").content.querySelectorAll("option")].map((option) => option.value);
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

let mode = "chat";
/** What a loaded `json_schema` held beside its schema, such as `strict`. */
let wrapper;

/** A body that the form cannot hold is shown as JSON. */
export function load(body) {
  const isChat = Array.isArray(body.messages) && body.messages.every((one) => roles.includes(one?.role));
  const isPrompt = !("messages" in body) && typeof body.prompt === "string";
  byId("json").value = pretty(body);
  if (!isChat && !isPrompt) return show("json");

  const fields = { ...body };
  const take = (name) => {
    delete fields[name];
    return body[name];
  };
  if (isChat) {
    list.replaceChildren();
    take("messages").forEach(addMessage);
    fill("tools", take("tools"));
  } else {
    byId("prompt").value = take("prompt");
  }
  const hasSchema = body.response_format?.json_schema?.schema;
  wrapper = hasSchema ? take("response_format").json_schema : { name: "answer" };
  fill("schema", wrapper.schema);
  byId("fields").value = Object.keys(fields).length ? pretty(fields) : "";
  show(isChat ? "chat" : "prompt");
}

/** Throws an error that names the field which is not valid JSON. */
export function read() {
  for (const field of byId("editor").querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
  if (mode === "json") return parsedObject(byId("json"));
  const body =
    mode === "chat"
      ? { messages: [...list.children].map(readMessage), tools: parsed(byId("tools")) }
      : { prompt: byId("prompt").value };
  const schema = parsed(byId("schema"));
  if (schema !== undefined) body.response_format = { type: "json_schema", json_schema: { ...wrapper, schema } };
  return JSON.parse(JSON.stringify({ ...body, ...parsedObject(byId("fields")) }));
}

/** Adds the model's turn, and opens the turns that answer it. Plain text joins a turn that it continued. */
export function addReply(message) {
  const last = list.lastElementChild;
  const continues = last?.querySelector("select").value === "assistant" && !message.tool_calls;
  if (continues && !byId("schema").value) last.querySelector("textarea").value += message.content;
  else addMessage(message);
  const next = message.tool_calls?.map(({ id }) => ({ role: "tool", tool_call_id: id })) ?? [{ role: "user" }];
  next.map(addMessage)[0].focus();
  changed();
}

function addMessage({ role, ...rest }) {
  const row = byId("message").content.firstElementChild.cloneNode(true);
  const [content, others] = row.querySelectorAll("textarea");
  row.querySelector("select").value = role;
  if (typeof rest.content === "string") {
    content.value = rest.content;
    delete rest.content;
  }
  others.hidden = !Object.keys(rest).length;
  others.value = others.hidden ? "" : pretty(rest);
  row.querySelector("button").addEventListener("click", () => {
    row.remove();
    byId("add").focus();
    changed();
  });
  list.append(row);
  return content;
}

export const isChat = () => mode === "chat";

const changed = () => byId("editor").dispatchEvent(new Event("input"));

function readMessage(row) {
  const [content, others] = row.querySelectorAll("textarea");
  const message = { role: row.querySelector("select").value, ...parsedObject(others) };
  return content.value || !("content" in message) ? { ...message, content: content.value } : message;
}

function fill(id, value) {
  byId(id).value = value ? pretty(value) : "";
  byId(id).closest("details").open = Boolean(value);
}

function parsed(field) {
  try {
    return field.value.trim() ? JSON.parse(field.value) : undefined;
  } catch (error) {
    throw blame(field, `not valid JSON. ${error.message}`);
  }
}

function parsedObject(field) {
  const value = parsed(field) ?? {};
  if (!isObject(value)) throw blame(field, "this must be a JSON object.");
  return value;
}

function blame(field, problem) {
  field.ariaInvalid = "true";
  return new Error(`${field.ariaLabel}: ${problem}`);
}

function show(wanted) {
  mode = wanted;
  document.querySelector(`[name=mode][value=${mode}]`).checked = true;
  for (const part of document.querySelectorAll("[data-modes]")) {
    part.hidden = !part.dataset.modes.split(" ").includes(mode);
  }
}

/** A form with a fault in it stays as it is, since to leave it would lose what was typed. */
function switchTo(wanted) {
  try {
    const body = read();
    if (wanted === "json") byId("json").value = pretty(body);
    else if (mode === "json") load(body);
    if (wanted === "json" || mode !== "json") return show(wanted);
  } catch {
    // The next reading reports it.
  }
  show(mode);
}

for (const radio of document.getElementsByName("mode")) {
  radio.addEventListener("input", () => switchTo(radio.value));
}

byId("add").addEventListener("click", () => {
  const last = list.lastElementChild?.querySelector("select").value;
  addMessage({ role: last === "user" ? "assistant" : "user" }).focus();
  changed();
});
