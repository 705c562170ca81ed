// Shows what /chatshim/explain says: the tokens, the changes, the grammar and the upstream request.

import { byId, copyOnClick, counted, write, writeFacts, writeOrHide } from "./dom.js";
import { pretty } from "./json.js";
import { TokenView } from "./tokens.js";

const tokenView = new TokenView(byId("tokens"));

let shown;

export function showPlan(plan) {
  shown = plan;
  byId("plan").hidden = false;
  markOutdated("");
  showTokens();

  const overflows = Boolean(plan.context) && plan.token_count >= plan.context;
  const room = plan.context ? ` of ${plan.context.toLocaleString("en")}` : "";
  const size = plan.token_count === null ? "No tokenizer" : counted(plan.token_count, "token") + room;
  write(byId("count"), size + (overflows ? ": no room for a reply" : ""));
  byId("count").classList.toggle("overflow", overflows);
  const batch = plan.batch ? `, the first of ${plan.batch.length}` : "";
  write(byId("origin"), (plan.template ? `Template ${plan.template}` : "Raw prompt") + batch);
  byId("copy-prompt").hidden = plan.prompt === null;

  const changes = plan.changes.filter(({ rule }) => rule !== "relaxed");
  writeFacts(byId("changes"), changes.map(({ rule, detail }) => [rule, detail]));
  byId("unchanged").hidden = changes.length > 0;

  byId("grammar-card").hidden = !plan.grammar && !plan.relaxed.length;
  write(byId("grammar"), plan.grammar?.trimEnd() ?? "None.");
  const relaxed = plan.relaxed.join(", ");
  write(byId("relaxed"), relaxed && `Left out of the grammar, and enforced by validating the reply: ${relaxed}`);

  write(byId("upstream-path"), `POST ${plan.upstream.path}`);
  write(byId("upstream"), pretty(plan.upstream.body));
}

/** Dims the plan, and says why it is not that of the request in the editor. An empty reason undoes that. */
export function markOutdated(reason) {
  writeOrHide(byId("outdated"), reason && reason + (shown ? " This is the prompt of an earlier request." : ""));
  byId("plan").classList.toggle("stale", Boolean(reason));
  byId("copy-prompt").disabled = Boolean(reason);
}

function showTokens() {
  const { spelled, prompt, tokens } = shown;
  const asIds = document.querySelector("[name=view]:checked").value === "ids" || (!spelled && prompt === null);
  tokenView.show(spelled ?? (asIds ? tokens.map((id) => ({ ids: [id] })) : [{ ids: [], text: prompt }]), asIds);
}

copyOnClick(byId("copy-prompt"), () => shown.prompt);
for (const radio of document.getElementsByName("view")) radio.addEventListener("input", showTokens);
