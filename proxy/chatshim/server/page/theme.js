// Light or dark: the system's, until the button says otherwise.

import { byId } from "./dom.js";

const STORED = "chatshim-theme";
const root = document.documentElement;
const button = byId("theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : systemIsDark.matches);

function apply(theme) {
  if (theme) root.dataset.theme = theme;
  button.ariaPressed = String(isDark());
}

systemIsDark.addEventListener("change", () => apply());
button.addEventListener("click", () => {
  apply(isDark() ? "light" : "dark");
  localStorage.setItem(STORED, root.dataset.theme);
});
apply(localStorage.getItem(STORED));
