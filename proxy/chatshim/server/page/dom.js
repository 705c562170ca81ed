// Small DOM operations that the panels share. They are the only ways in which the page writes text, and none of
// them parses markup.

const COPIED_MS = 1500;
const NEAR_END_PX = 24;
const MARGIN_PX = 12;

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

/** Runs `update`, which changes a scrolling box. A reader at its end stays at the end, and any other stays put. */
export function keepingScroll(box, update) {
  const { scrollTop, scrollHeight, clientHeight } = box;
  update();
  box.scrollTop = scrollHeight - scrollTop - clientHeight < NEAR_END_PX ? box.scrollHeight : scrollTop;
}

/** When its neighbours take room from a scrolling box, keeps the control in it that was last used in view. */
export function keepLastUsedInView(box) {
  let height = 0;
  let used;
  box.addEventListener("focusin", ({ target }) => (used = target));
  new ResizeObserver(() => {
    const lostPx = height - box.clientHeight;
    const hiddenPx = used?.getBoundingClientRect().bottom + MARGIN_PX - box.getBoundingClientRect().bottom;
    if (lostPx > 0 && hiddenPx > 0) box.scrollTop += Math.min(lostPx, hiddenPx);
    height = box.clientHeight;
  }).observe(box);
}

/** Ignores the second click of a double click, which may also land on a button that has just moved there. */
export function onSingleClick(button, action) {
  button.addEventListener("click", (event) => event.detail > 1 || action(event));
}

/** Makes a button copy what `text()` returns, unless that is undefined. */
export function copyOnClick(button, text) {
  const label = button.textContent;
  button.addEventListener("click", () => {
    const copied = text();
    write(button, copied !== undefined && copy(copied) ? "Copied" : "Not copied");
    setTimeout(() => write(button, label), COPIED_MS);
  });
}

/** Browsers keep navigator.clipboard from pages on plain HTTP, but not the copy command. */
function copy(text) {
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  // Safari runs the command only while something is selected.
  getSelection().selectAllChildren(document.body);
  document.addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  getSelection().removeAllRanges();
  return isCopied;
}
