// The models to choose from, and the state of the chosen one's servers. The choice is the draft's `model`.

import { status } from "./api.js";
import { byId, counted, write, writeFacts } from "./dom.js";
import * as draft from "./draft.js";
import * as json from "./json.js";

const REFUSALS = { 401: "Key needed", 403: "Status is for admins" };

const select = byId("model");

let models = [];
/** Why the models are not known. */
let failure = "Connecting";
let latestRefresh;
/** The `model` of the last valid draft. */
let named;

export const chosenModel = () => select.value || undefined;

/** A lone model answers to any name. */
export const chosenStatus = () =>
  models.find(({ name, also_serves }) => name === select.value || (models.length === 1 && !also_serves.length));

export const withChosenModel = (text) => json.set(text, ["model"], JSON.stringify(chosenModel()));

/** Fetches the models, and tells whether anything about them has changed. */
export async function refreshModels() {
  const refresh = (latestRefresh = status());
  const outcome = await refresh.then(
    (found) => [found, undefined],
    (error) => [[], REFUSALS[error.status] ?? "Unreachable"],
  );
  if (refresh !== latestRefresh || JSON.stringify(outcome) === JSON.stringify([models, failure])) return false;
  [models, failure] = outcome;
  byId("key").ariaInvalid = String(failure === "Key needed");
  showChoice();
  return true;
}

/** A name that is not listed, such as an alias, is offered too. A request with no name goes to the first model. */
function showChoice() {
  const names = new Set(models.flatMap((model) => [model.name, ...model.also_serves]));
  if (named && typeof named === "string") names.add(named);
  select.replaceChildren(...[...names].map((name) => new Option(name, name, false, name === named)));
  select.hidden = Boolean(failure);
  showStatus();
}

function showHealth(tone, text) {
  byId("health").dataset.tone = tone;
  write(byId("health"), text);
}

function showStatus() {
  const model = chosenStatus();
  byId("model-card").hidden = !model;
  if (failure) return showHealth(["Connecting", REFUSALS[403]].includes(failure) ? "" : "bad", failure);
  if (!model) return showHealth("", "No status for this name");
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

select.addEventListener("input", () => draft.change(withChosenModel(draft.text), select));
draft.onChange(() => {
  select.disabled = !draft.body;
  if (draft.body && draft.body.model !== named) {
    named = draft.body.model;
    showChoice();
  }
});
