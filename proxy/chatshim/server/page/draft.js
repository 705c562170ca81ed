// The request being edited. Its text is the only copy: each control shows a part of it and edits that part, and
// the same text is explained, sent and copied. It has an undo history, and both outlive a reload of the tab.

import * as json from "./json.js";

const STORAGE_KEY = "chatshim-draft";
const UNDO_STEPS = 100;
const STORED_CHARACTERS = 2_000_000;

const listeners = [];
const past = [];
const future = [];
let lastSource;
/** The recorded body that was last opened, if one has been. */
let recorded;

/** The request's body, exactly as it is sent. */
export let text = "";
/** The parsed text, for reading only. It is undefined while the text is not a JSON object. */
export let body;
/** Why there is no `body`. */
export let problem;

/**
 * Calls `listener(source)` after each change. The source is the control that was typed in, or the click that
 * edited a part of the body. There is none when the whole body is replaced.
 */
export const onChange = (listener) => listeners.push(listener);

/** Replaces the text. Changes in a row from one source are undone together. */
export function change(newText, source) {
  if (text && newText !== text && (!source || source !== lastSource)) past.push(text);
  if (past.length > UNDO_STEPS) past.shift();
  future.length = 0;
  amend(newText, source);
}

/** Replaces the text without a step for Undo. */
export function amend(newText, source) {
  text = newText;
  ({ body, problem } = parse(text));
  lastSource = source;
  for (const listener of listeners) listener(source);
}

/** Puts the JSON `value` at a path in the body, or removes what is there if the value is undefined. */
export const set = (path, value, source) => change(json.set(text, path, value), source);

export const canUndo = () => past.length > 0;
export const canRedo = () => future.length > 0;
export const undo = () => step(past, future);
export const redo = () => step(future, past);

/** Returns the latest earlier text whose body passes a test. */
export const findEarlier = (test) => past.findLast((earlier) => test(parse(earlier).body));

/** Brings back what the tab held before a reload, and tells whether there was anything. */
export function restore() {
  const stored = withStorage((storage) => JSON.parse(storage.getItem(STORAGE_KEY)));
  if (!stored) return false;
  past.push(...stored.slice(0, -1));
  amend(stored.at(-1));
  return true;
}

/** Keeps a recorded body, and all that follows it, out of the tab's storage, which a browser may write to disk. */
export function stopStoring(recordedBody) {
  store();
  recorded = recordedBody;
}

function step(from, to) {
  to.push(text);
  amend(from.pop());
}

function parse(candidate) {
  try {
    const value = JSON.parse(candidate.replace(/^\uFEFF/, ""));
    return json.isObject(value) ? { body: value } : { problem: "this must be a JSON object." };
  } catch (error) {
    return { problem: `not valid JSON. ${error.message}` };
  }
}

/** Stores the text with as much of its history as fits, and tells whether a reload would lose no edit. */
function store() {
  if (recorded !== undefined) return text === recorded;
  let room = STORED_CHARACTERS - text.length;
  const recent = past.toReversed().filter((earlier) => (room -= earlier.length) >= 0);
  return withStorage((storage) => {
    storage.removeItem(STORAGE_KEY);
    storage.setItem(STORAGE_KEY, JSON.stringify([...recent.reverse(), text]));
    return true;
  });
}

/** Returns false if the storage is full, or is barred as it is when cookies are blocked. */
function withStorage(action) {
  try {
    return action(sessionStorage);
  } catch {
    return false;
  }
}

// A phone may discard a hidden tab without unloading it.
document.addEventListener("visibilitychange", store);
addEventListener("beforeunload", (event) => store() || event.preventDefault());
