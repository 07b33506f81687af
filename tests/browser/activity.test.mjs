// The overview, the timeline and events.

import assert from "node:assert/strict";
import { test } from "node:test";

import { PHONE, scene } from "./scene.mjs";

test("another process's calls appear, can be filtered, and replay", async (t) => {
  const { page, open, press, agent, assertNoReload } = await scene(t, "Calls", { command: "console" });
  await agent.call("orders.list");
  await agent.call("orders.delete", { order: 7 });
  const answered = performance.now();
  await page.getByRole("row", { name: /denied.*orders\.delete/ }).waitFor();
  t.diagnostic(`the call appeared after ${Math.round(performance.now() - answered)} ms`);
  await assertNoReload();

  await page.getByLabel("Outcome").selectOption("allowed");
  await open(page.getByRole("button", { name: "Filter" }));
  await open(page.locator("tbody").getByRole("link"));
  assert.match(await page.getByRole("heading", { level: 1 }).innerText(), /orders\.list/);
  assert.ok((await page.locator(".trace li").count()) > 0);
  await press("Replay under today's policy");
  await page.getByText("The decision would be the same.").waitFor();
});

test("today is the operator's day, and a tool is found as the page spells it", async (t) => {
  const { page, open, button, agent } = await scene(t, "Calls", { device: { timezoneId: "Asia/Tokyo" } });
  await agent.call("orders.list");
  await agent.call("orders.refund", { amount: 1 });
  await page.getByLabel("When").selectOption("today");
  await page.getByLabel("Tool").fill("shop:orders.refund");
  await open(button("Filter"));
  const day = new Date().toLocaleDateString("sv", { timeZone: "Asia/Tokyo" });
  const midnight = new Date(`${day}T00:00+09:00`).toISOString();
  assert.equal(new URL(page.url()).searchParams.get("period_start"), midnight);
  assert.deepEqual(await page.locator("tbody a").allInnerTexts(), ["shop:orders.refund"]);

  await page.goto(new URL("calls?period=today", page.url()).href, { waitUntil: "commit" });
  await page.waitForURL((address) => address.searchParams.get("period_start") === midnight);
});

test("refusals before any list are ranked, their figure leads to that hour's calls, and a prune takes them away", async (t) => {
  const { shop, page, open, goTo, agent } = await scene(t, "Overview");
  for (const order of [1, 2, 3]) await agent.call("orders.delete", { order });
  await open(page.getByRole("link", { name: "Past hour" }));
  assert.match(await page.locator(".ranking").last().innerText(), /shop:orders\.delete\s+3 stopped/);
  await open(page.locator(".legend").getByRole("link", { name: "denied" }));
  const age = Date.now() - Date.parse(new URL(page.url()).searchParams.get("since"));
  assert.deepEqual([await page.locator("tbody tr").count(), Math.round(age / 3_600_000)], [3, 1]);

  await goTo("Overview");
  await shop.run("audit", "prune", "--before", new Date().toISOString());
  await page.getByText("No calls in the past day").waitFor();
});

test("a flood of refusals is counted and flagged, and so is a refused reload", async (t) => {
  const { shop, page, open, goTo, agent } = await scene(t, "Overview");
  for (let batch = 0; batch < 10; batch++) await Promise.all(Array.from({ length: 100 }, () => agent.call("orders.delete")));
  await page.locator(".figures .card", { hasText: /Refused\s*1,000/ }).waitFor();
  assert.equal(await page.getByText("Nothing needs your attention").count(), 0);
  await open(page.getByRole("link", { name: /refusals in a flood/ }));
  assert.match(await page.locator("tbody").innerText(), /refusal flood.*agent support, denied \d+/s);

  await goTo("Overview");
  shop.save((config) => `dney = 1\n${config}`);
  await page.getByRole("link", { name: /1 guard whose policy/ }).waitFor();
});

test("the chart's bars can be reached by keyboard and by touch", async (t) => {
  const { page, agent } = await scene(t, "Overview", { device: PHONE });
  await agent.call("orders.list");
  await page.getByText("The bars as a list").press("Enter");
  await page.keyboard.press("Tab");
  await page.locator("a:focus", { hasText: /1 call, 1 allowed; median/ }).tap();
  await page.getByRole("row", { name: /orders\.list/ }).waitFor();
  assert.match(page.url(), /since=.*until=/);
});

test("an event names its token, in words and local time", async (t) => {
  const { shop, page, api } = await scene(t, "Events", { device: { timezoneId: "Asia/Tokyo" } });
  await shop.run("token", "create", "--agent", "support", "--ability", "orders.*", "--expires", "1d");
  const [{ id, expires_at }] = await api("tokens");
  await shop.run("token", "revoke", id);
  await page.getByRole("row", { name: new RegExp(`token revoked.*${id}`) }).waitFor();
  const created = await page.getByRole("row", { name: /token created/ }).innerText();
  assert.ok(created.includes(new Date(expires_at).toLocaleTimeString("en-GB", { timeZone: "Asia/Tokyo" })), created);
  assert.doesNotMatch(created, /[["{]|UTC|\dZ/);
});
