// The models to choose from, and the state of the chosen one's servers.

import { status } from "./api.js";
import { byId, counted, element, write, writeFacts } from "./dom.js";

const select = byId("model");

let models = [];
let seen;

export const chosenModel = () => select.value || undefined;

export const chosenStatus = () => models.find(({ name }) => name === select.value);

/** Tells whether anything has changed since the last time. */
export async function refreshModels() {
  let failure;
  try {
    models = await status();
  } catch (error) {
    failure = error.status === 401 ? "Key needed" : "Unreachable";
    models = [];
  }
  const before = seen;
  seen = failure ?? JSON.stringify(models);
  if (seen === before) return false;

  const chosen = select.value;
  const names = new Set(models.flatMap((model) => [model.name, ...model.also_serves]));
  if (!failure) select.replaceChildren(...[...names].map((name) => element("option", { value: name }, name)));
  if (names.has(chosen)) select.value = chosen;
  select.hidden = byId("model-card").hidden = Boolean(failure);
  byId("key").ariaInvalid = String(failure === "Key needed");
  if (failure) showHealth("bad", failure);
  else showChosen();
  return true;
}

function showHealth(tone, text) {
  byId("health").dataset.tone = tone;
  write(byId("health"), text);
}

function showChosen() {
  const model = chosenStatus();
  if (!model) {
    showHealth("", "Not probed yet");
    return writeFacts(byId("facts"), []);
  }
  const faults = model.upstreams.filter(({ ready }) => !ready).length + model.warnings.length;
  if (!model.ready) showHealth("bad", "Not ready");
  else if (faults) showHealth("warn", `${model.backend} · ${counted(faults, "warning")}`);
  else showHealth("good", `${model.backend} ready`);
  if (faults) byId("model-card").open = true;

  const facts = [
    ...model.warnings.map((warning) => ["Warning", warning]),
    ...model.upstreams.map(({ url, fault }) => ["Server", `${url}: ${fault ?? "ready"}`]),
    ["Template", model.template],
    ["Chats", model.chat_route && `Rendered by the server: ${model.chat_route}`],
    ["BOS", model.bos && model.bos + (model.adds_bos ? ", added by the tokenizer" : "")],
    ["EOS", model.eos],
    ["Stops", model.stops.map((stop) => JSON.stringify(stop)).join(", ")],
    ["Context", model.context && counted(model.context, "token")],
    ["Tool format", model.tool_format],
    ["Reasoning", model.reasoning_format],
  ];
  writeFacts(byId("facts"), facts.filter(([, value]) => value));
}

select.addEventListener("input", showChosen);
