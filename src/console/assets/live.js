// Keeps the page up to date.

import { watchButtons } from "./buttons.js";
import { announceNewHold } from "./holds.js";
import { morph, parse } from "./morph.js";
import { forgetOutcomes, report } from "./outcomes.js";
import { shownOperator } from "./session.js";
import { showLocalTimes } from "./time.js";

const POLL_MS = 400;

let version = document.body.dataset.version;
let latestRefresh = 0;
let isLeaving = false;

/** Loads the page again, as whoever the session is by now. @param {string} [why] */
export function leave(why) {
  if (isLeaving) return;
  isLeaving = true;
  if (why) report(why, true);
  else forgetOutcomes();
  location.reload();
}

/**
 * Fetches this page again, and takes over the parts that match `selector`.
 * @param {string} selector
 * @param {boolean} isPoll Whether to leave it if nothing has changed, or a later answer is on its way.
 */
export async function refresh(selector, isPoll) {
  const turn = ++latestRefresh;
  const headers = isPoll ? { ...shownOperator, "if-none-match": version } : shownOperator;
  const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(10_000) });
  if (response.status === 401) return leave();
  if (response.status === 412) return leave("Another tab has signed in under another name, and this one has followed.");
  if (response.status === 304) return;
  if (!response.ok) throw new Error(response.statusText);
  const fresh = parse(await response.text());
  if (isPoll && turn !== latestRefresh) return;
  version = response.headers.get("etag");
  document.title = fresh.title;
  showLocalTimes(fresh);

  const settleMoved = watchButtons();
  for (const part of fresh.querySelectorAll(selector)) {
    const old = document.getElementById(part.id);
    if (old) morph(old, part);
  }
  settleMoved();
  announceNewHold();
}

/** A paused page goes on asking, so that it ends with its session. */
async function poll() {
  const started = performance.now();
  try {
    await refresh(document.getElementById("pause")?.checked ? "#nav" : "[data-live]", true);
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  }
  // Longer after a slow answer, so that open pages take little from a busy guard.
  setTimeout(poll, Math.min(5000, Math.max(POLL_MS, 10 * (performance.now() - started))));
}

export function keepUpToDate() {
  document.getElementById("pause")?.addEventListener("change", () => ((version = ""), latestRefresh++));
  setTimeout(poll, POLL_MS);
}
