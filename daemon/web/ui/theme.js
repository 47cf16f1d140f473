// Light or dark. It follows the system, unless the user has chosen the other.

import { keep, recall } from "../state/local.js";

const system = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.style.colorScheme = recall("theme") ?? "";
}

export function toggleTheme() {
  keep("theme", recall("theme") === (system.matches ? "light" : "dark") ? null : system.matches ? "light" : "dark");
  applyTheme();
}
