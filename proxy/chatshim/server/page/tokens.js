// Draws a prompt token by token, with signs for the characters that cannot be seen.

import { element, keepingScroll } from "./dom.js";

/** Tokens are drawn a group at a time, as they scroll into view. Until then a group is plain text, which is quick. */
const GROUP_SIZE = 500;
const SIGNS = { "\n": "↵", "\t": "→" };
const INVISIBLE = /([\p{Z}\p{Cc}\p{Cf}])/u;

export class TokenView {
  #box;
  #undrawn = new Map();
  #observer;
  #asIds;

  constructor(box) {
    this.#box = box;
    const onApproach = (entries) => {
      keepingScroll(box, () => entries.forEach(({ target, isIntersecting }) => isIntersecting && this.#draw(target)));
    };
    this.#observer = new IntersectionObserver(onApproach, { root: box, rootMargin: "100% 0px" });
  }

  /** Shows tokens, each `{ids, text, control}`, as their text or their ids. */
  show(tokens, asIds) {
    this.#asIds = asIds;
    this.#observer.disconnect();
    this.#undrawn.clear();
    for (let start = 0; start < tokens.length; start += GROUP_SIZE) {
      const some = tokens.slice(start, start + GROUP_SIZE);
      const group = element("span", {}, some.map(({ ids, text }) => (asIds ? `${ids.join(" ")} ` : text)).join(""));
      this.#undrawn.set(group, some);
      this.#observer.observe(group);
    }
    const groups = [...this.#undrawn.keys()];
    for (const group of [groups[0], groups.at(-1)]) this.#draw(group);
    keepingScroll(this.#box, () => {
      this.#box.classList.toggle("ids", asIds);
      this.#box.replaceChildren(...groups);
    });
  }

  #draw(group) {
    const tokens = this.#undrawn.get(group);
    if (this.#undrawn.delete(group)) group.replaceChildren(...tokens.map((token) => drawToken(token, this.#asIds)));
  }
}

function drawToken({ ids, text = "", control }, asIds) {
  const token = element("span", { className: control ? "token control" : "token" });
  const kind = control ? "Control token" : "Token";
  if (ids.length && text) token.title = `${kind} ${ids.join(" + ")}: ${JSON.stringify(text)}`;
  token.append(asIds ? ids.join(" ") : withSigns(text));
  return token;
}

/** Returns a text as nodes in which each invisible character has a sign. */
export function withSigns(text) {
  const nodes = new DocumentFragment();
  text.split(INVISIBLE).forEach((part, place) => nodes.append(place % 2 ? drawInvisible(part) : part));
  return nodes;
}

/** The signs come from the style sheet, so selecting the prompt copies none of them. */
function drawInvisible(character) {
  if (character === " ") return element("span", { className: "space" }, " ");
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  const sign = SIGNS[character];
  const drawn = element("span", { className: sign ? "sign" : "sign hidden" }, sign ? character : "");
  drawn.dataset.sign = sign ?? `‹U+${code}›`;
  return drawn;
}
