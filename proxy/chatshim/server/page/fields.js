// Text boxes that each edit one part of the draft. `show` fills a box, and `save` is called with what is typed.

import * as draft from "./draft.js";
import * as json from "./json.js";

const withLineFeeds = (text) => text.replace(/\r\n?/g, "\n");
const laidOut = (value) => (value ? json.pretty(value) : "");

/** A box of plain text. A textarea drops carriage returns, so only the part that was edited is taken from it. */
export class TextField {
  #text = "";
  #inserted;

  /** Windows adds carriage returns to whatever is copied, so pasted ones are kept only with `exactPaste`. */
  constructor(box, save, { exactPaste = false } = {}) {
    this.box = box;
    if (exactPaste) box.addEventListener("beforeinput", (event) => (this.#inserted = event.data));
    box.addEventListener("input", () => save((this.#text = this.#edited())));
  }

  show(text) {
    if (text !== this.#text) this.box.value = this.#text = text;
  }

  #edited() {
    const { value: now, selectionEnd: caret } = this.box;
    const before = withLineFeeds(this.#text);
    const pasted = this.#inserted ?? "";
    const inserted = now.endsWith(withLineFeeds(pasted), caret) ? pasted : "";
    const typedEnd = caret - withLineFeeds(inserted).length;

    let tail = 0;
    while (tail < now.length - caret && before.at(-1 - tail) === now.at(-1 - tail)) tail++;
    let head = 0;
    while (head < Math.min(typedEnd, before.length - tail) && before[head] === now[head]) head++;
    const middle = now.slice(head, typedEnd) + inserted + now.slice(caret, now.length - tail);
    return this.#text.slice(0, this.#offset(head)) + middle + this.#text.slice(this.#offset(before.length - tail));
  }

  /** Turns a position in the box into one in the text, where each CR LF is a character longer. */
  #offset(position) {
    for (const { index } of this.#text.matchAll(/\r\n/g)) if (index < position) position++;
    return position;
  }
}

/** A box of JSON. It saves undefined when empty. While it cannot be saved, it is marked and the draft is left alone. */
export class JsonField {
  #saved;

  /** `save(value, previous)` may throw an error that says what is wrong with the value. */
  constructor(box, save) {
    this.box = box;
    box.addEventListener("input", () => {
      const typed = box.value.trim() || undefined;
      try {
        if (typed) checkSyntax(typed);
        markProblem(box);
        save(typed, this.#saved);
        this.#saved = typed;
      } catch (error) {
        markProblem(box, error.message);
      }
    });
  }

  /** What was typed is left as it is, mistakes included, as long as the value behind it is the same. */
  show(value) {
    if (laidOut(value) !== laidOut(this.#saved)) this.reset(value);
  }

  reset(value) {
    this.#saved = value;
    this.box.value = laidOut(value);
    markProblem(this.box);
  }
}

/** Makes a box for the string at `path`. */
export const stringField = (box, path) => new TextField(box, (text) => draft.set(path, JSON.stringify(text), box));

/** Makes a box for some members of the object at `path`. The keys that `reserved()` lists are edited elsewhere. */
export function membersField(box, path, reserved) {
  return new JsonField(box, (typed = "{}", previous = "{}") => {
    if (!typed.startsWith("{")) throw new Error("this must be a JSON object.");
    const members = new Map(json.entries(typed));
    const taken = reserved().find((key) => members.has(key));
    if (taken) throw new Error(`"${taken}" has a box of its own.`);
    const keys = new Set([...json.entries(previous).map(([key]) => key), ...members.keys()]);
    draft.change([...keys].reduce((text, key) => json.set(text, [...path, key], members.get(key)), draft.text), box);
  });
}

/** Returns the JSON of an object without some of its keys, or undefined if that leaves none. */
export function membersExcept(object, keys) {
  const others = json.entries(object).filter(([key]) => !keys.includes(key));
  return others.length ? json.fromEntries(others) : undefined;
}

/** Marks a box with what is wrong in it, or clears the mark. */
export function markProblem(box, problem) {
  box.setCustomValidity(problem ? `${box.ariaLabel}: ${problem}` : "");
  box.ariaInvalid = problem ? "true" : null;
}

/** Returns the first box in `container` that has a problem. Its `validationMessage` says which. */
export const invalidBox = (container) => container.querySelector("textarea:invalid");

function checkSyntax(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`not valid JSON. ${error.message}`);
  }
}
