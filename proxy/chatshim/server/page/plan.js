// What /chatshim/explain says: the tokens, the changes, the grammar and the upstream request.

import { byId, copyOnClick, counted, element, pretty, write, writeFacts } from "./dom.js";

/** Of a longer prompt only the two ends are drawn, which keeps typing quick. */
const MOST_TOKENS = 6000;
const SIGNS = { "\n": "↵", "\t": "→" };
const UNSEEN = /([\p{Z}\p{Cc}\p{Cf}])/u;

let shown;

export function showPlan(plan) {
  shown = plan;
  byId("plan").hidden = false;
  showTokens();

  const overflows = Boolean(plan.context) && plan.token_count >= plan.context;
  const room = plan.context ? ` of ${plan.context.toLocaleString("en")}` : "";
  write(byId("count"), counted(plan.token_count, "token") + room + (overflows ? ": no room for a reply" : ""));
  byId("count").classList.toggle("overflow", overflows);
  const batch = plan.batch ? `, the first of ${plan.batch.length}` : "";
  write(byId("origin"), (plan.template ? `Template ${plan.template}` : "Raw prompt") + batch);
  copyButton.hidden = plan.prompt === null;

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

function showTokens() {
  const wantsIds = document.querySelector("[name=view]:checked").value === "ids";
  const asIds = wantsIds || (!shown.spelled && shown.prompt === null);
  const unspelled = () => (asIds ? shown.tokens.map((id) => ({ ids: [id] })) : [{ ids: [], text: shown.prompt }]);
  const tokens = shown.spelled ?? unspelled();
  const draw = (some) => some.map((token) => drawToken(token, asIds));
  const omitted = tokens.length - MOST_TOKENS;
  const nodes =
    omitted > 0
      ? [
          ...draw(tokens.slice(0, MOST_TOKENS / 2)),
          element("em", { className: "note" }, `\n… ${counted(omitted, "more token")} …\n`),
          ...draw(tokens.slice(-MOST_TOKENS / 2)),
        ]
      : draw(tokens);
  byId("tokens").classList.toggle("ids", asIds);
  byId("tokens").replaceChildren(...nodes);
}

function drawToken({ ids, text = "", control }, asIds) {
  const title = `${control ? "Control token" : "Token"} ${ids.join(" + ")}: ${JSON.stringify(text)}`;
  const token = element("span", { className: control ? "token control" : "token" });
  if (ids.length && text) token.title = title;
  if (asIds) token.append(ids.join(" "));
  else text.split(UNSEEN).forEach((part, place) => token.append(place % 2 ? drawUnseen(part) : part));
  return token;
}

/** The signs come from the style sheet, so selecting the prompt copies none of them. */
function drawUnseen(character) {
  if (character === " ") return element("span", { className: "space" }, " ");
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  const sign = SIGNS[character];
  const drawn = element("span", { className: sign ? "sign" : "sign hidden" }, sign ? character : "");
  drawn.dataset.sign = sign ?? `‹U+${code}›`;
  return drawn;
}

const copyButton = byId("copy-prompt");
copyOnClick(copyButton, () => shown.prompt);
for (const radio of document.getElementsByName("view")) radio.addEventListener("input", showTokens);
