// What came of each action. It stays, from page to page of this tab, until it is dismissed.

import { settleAll } from "./buttons.js";

/** @typedef {{ text: string, failed: boolean }} Outcome */

const STORED = `mcp-guard outcomes ${new URL(document.baseURI).pathname}`;

/** @type {Map<Element, Outcome>} */
const shown = new Map();

function save() {
  sessionStorage.setItem(STORED, JSON.stringify([...shown.values()]));
}

/** @param {Element[]} items */
function dismiss(items) {
  items.forEach((item) => (item.remove(), shown.delete(item)));
  settleAll();
  save();
}

/** @type {(text: string, failed?: boolean) => void} */
export function report(text, failed = false) {
  const item = document.getElementById("outcome").content.firstElementChild.cloneNode(true);
  item.querySelector("bdi").textContent = text;
  item.classList.toggle("failed", failed);
  item.querySelector("button").addEventListener("click", () => dismiss([item]));
  const list = document.getElementById("outcomes");
  list.prepend(item);
  list.scrollTop = 0;
  shown.set(item, { text, failed });
  save();
}

export function showOutcomes() {
  for (const { text, failed } of JSON.parse(sessionStorage.getItem(STORED) ?? "[]")) report(text, failed);
  document.getElementById("dismiss-all").addEventListener("click", () => dismiss([...shown.keys()]));
}

export function forgetOutcomes() {
  sessionStorage.removeItem(STORED);
}
