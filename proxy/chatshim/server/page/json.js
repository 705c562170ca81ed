// Reads and edits JSON as text. JSON.parse and JSON.stringify would round large numbers, turn 0.0 into 0 and
// move keys such as "2", all of which a template can see. Every function here takes valid JSON.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{},:]|[^\s"[\]{},:]+/g;
const LINE_WIDTH = 60;
const DEEPEST_INDENT = 80;

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

const opener = (json) => json.trimStart()[0];

/** Finds the members of an object or an array: each one's key or index, and where it and its value stand. */
function locate(json) {
  const found = [];
  const isList = opener(json) === "[";
  let depth = 0;
  let member;
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (token === "]" || token === "}") depth--;
    if (depth === 1 && token === ",") member = undefined;
    else if (depth > 0) {
      if (!member) found.push((member = { key: isList ? found.length : JSON.parse(token), start: index }));
      if (token !== ":" && (isList || index > member.start)) member.valueStart ??= index;
      member.end = index + token.length;
    }
    if (token === "[" || token === "{") depth++;
  }
  return found;
}

/** Lists `[key, JSON]` for an object, `[index, JSON]` for an array, and nothing for any other value. */
export const entries = (json) => locate(json).map(({ key, valueStart, end }) => [key, json.slice(valueStart, end)]);

export const fromEntries = (pairs) => `{${pairs.map(([key, value]) => `${JSON.stringify(key)}: ${value}`).join(", ")}}`;

/** Returns the JSON at a path of keys and indexes, or undefined. Of equal keys the last counts, as on the server. */
export function get(json, path) {
  return path.reduce((parent, wanted) => parent && entries(parent).findLast(([key]) => key === wanted)?.[1], json);
}

/** Puts the JSON `value` at a path, and leaves every other character as it is. Undefined removes what is there. */
export function set(json, [key, ...rest], value) {
  if (key === undefined) return value;
  const members = locate(json);
  const member = members.findLast((one) => one.key === key);
  if (!member) return value === undefined ? json : insert(json, members, key, set("{}", rest, value));
  if (value === undefined && !rest.length) return remove(json, members, member);
  const inner = rest.length ? set(json.slice(member.valueStart, member.end), rest, value) : indent(value, json, member);
  return json.slice(0, member.valueStart) + inner + json.slice(member.end);
}

/** Adds the JSON `value` to the end of the array at a path. */
export const push = (json, path, value) => set(json, [...path, entries(get(json, path)).length], value);

function insert(json, members, key, value) {
  const isIndex = typeof key === "number";
  const text = isIndex ? value : `${JSON.stringify(key)}: ${value}`;
  const last = members.at(-1);
  if (!last || isIndex !== (opener(json) === "[")) return isIndex ? `[${text}]` : `{${text}}`;
  const separator = `,${spaceBefore(json, last) || " "}`;
  return json.slice(0, last.end) + separator + indent(text, json, last) + json.slice(last.end);
}

function remove(json, members, member) {
  const place = members.indexOf(member);
  const [previous, next] = [members[place - 1], members[place + 1]];
  const [start, end] = previous ? [previous.end, member.end] : [member.start, next?.start ?? member.end];
  const left = json.slice(0, start) + json.slice(end);
  return typeof member.key === "string" ? set(left, [member.key], undefined) : left;
}

const spaceBefore = (json, { start }) => json.slice(json.slice(0, start).trimEnd().length, start);

const indent = (text, json, member) => text.replaceAll("\n", `\n${spaceBefore(json, member).split("\n").at(-1)}`);

/** Lays JSON out on several lines, changing only the space between its tokens. A list of numbers takes one line. */
export function pretty(json, margin = "") {
  const isList = opener(json) === "[";
  const members = locate(json);
  const line = json.match(TOKEN).map((token) => (token === "," || token === ":" ? `${token} ` : token)).join("");
  const fits = margin.length + line.length < LINE_WIDTH || margin.length >= DEEPEST_INDENT;
  if (fits || !members.length || /^\[[^"[{]*$/.test(line)) return line;
  const inner = `${margin}  `;
  const lines = members.map(({ start, valueStart, end }) => {
    const key = isList ? "" : `${json.slice(start, valueStart).match(TOKEN)[0]}: `;
    return inner + key + pretty(json.slice(valueStart, end), inner);
  });
  return `${line[0]}\n${lines.join(",\n")}\n${margin}${line.at(-1)}`;
}
