// A button that has just come under the pointer ignores clicks, which were meant for what was there before.

const SETTLE_MS = 700;

/** @type {WeakMap<Element, number>} */
const settleTimers = new WeakMap();

/** @type {() => HTMLElement[]} */
const actionButtons = () => [...document.querySelectorAll("form[method] button")];

/** @type {(button: HTMLElement) => string} */
function placeOf(button) {
  const { top, left } = button.getBoundingClientRect();
  return `${Math.round(top)} ${Math.round(left)} ${button.textContent}`;
}

/** @param {HTMLElement} button */
function settle(button) {
  button.ariaDisabled = "true";
  clearTimeout(settleTimers.get(button));
  settleTimers.set(button, setTimeout(() => (button.ariaDisabled = null), SETTLE_MS));
}

/** For when something that covered the page goes. */
export function settleAll() {
  actionButtons().forEach(settle);
}

/** Call it before a change to the page, and what it returns afterwards. @returns {() => void} */
export function watchButtons() {
  const places = new Map(actionButtons().map((button) => [button, placeOf(button)]));
  return () => actionButtons().filter((button) => places.get(button) !== placeOf(button)).forEach(settle);
}
