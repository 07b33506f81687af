// The browser's own notification of a new hold, for those who ask for it.

import { report } from "./outcomes.js";

const WANTED = `mcp-guard notify ${new URL(document.baseURI).pathname}`;

/** @type {() => number} */
const newestHold = () => Number(document.getElementById("nav")?.dataset.newestHold);
/** @type {() => boolean} */
const isOn = () => localStorage.getItem(WANTED) !== null && globalThis.Notification?.permission === "granted";

let announced = newestHold();

/** It says nothing of the call, since a locked screen may show it. */
export function announceNewHold() {
  if (!(newestHold() > announced)) return;
  announced = newestHold();
  if (!isOn()) return;
  try {
    const notification = new Notification("A call awaits approval", { body: location.host, tag: `hold ${announced}` });
    notification.onclick = () => (focus(), location.assign(new URL("approvals", document.baseURI)));
  } catch {
    // Phones allow it only to a service worker.
    localStorage.removeItem(WANTED);
  }
}

export function offerNotifications() {
  const button = document.getElementById("notify");
  if (!button) return;
  const show = () => (button.ariaPressed = String(isOn()));
  show();
  button.addEventListener("click", async () => {
    if (isOn()) localStorage.removeItem(WANTED);
    else if ((await globalThis.Notification?.requestPermission()) === "granted") localStorage.setItem(WANTED, "");
    else report("The browser does not allow notifications from this address.", true);
    show();
  });
}
