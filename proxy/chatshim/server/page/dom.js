// The only ways in which the page writes text, none of which parses markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Unchanged text is left alone, so that a screen reader does not say it again. */
export function write(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

export function writeOrHide(target, text) {
  write(target, text);
  target.hidden = !text;
}

export function writeFacts(list, pairs) {
  list.replaceChildren(...pairs.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]));
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** JSON in which whatever is short, and any list of numbers, stays on one line. */
export function pretty(value, indent = "") {
  const flat = JSON.stringify(value, null, 1).replace(/([[{]?)\n *([\]}]?)/g, (_, a, b) => a + b || " ");
  const isList = Array.isArray(value);
  if (typeof value !== "object" || flat.length + indent.length < 56) return flat;
  if (isList && value.every((item) => typeof item === "number")) return flat;
  const inner = `${indent}  `;
  const lines = Object.entries(value ?? {}).map(
    ([key, item]) => inner + (isList ? "" : `${JSON.stringify(key)}: `) + pretty(item, inner),
  );
  return value ? `${isList ? "[" : "{"}\n${lines.join(",\n")}\n${indent}${isList ? "]" : "}"}` : flat;
}

export function copyOnClick(button, text) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text());
      button.textContent = "Copied";
    } catch {
      button.textContent = "Not copied";
    }
    setTimeout(() => (button.textContent = label), 1500);
  });
  // Browsers give the clipboard only to localhost and HTTPS.
  if (!navigator.clipboard) button.remove();
}
