// Answering held calls.

import assert from "node:assert/strict";
import { test } from "node:test";

import { PHONE, scene } from "./scene.mjs";

for (const command of ["serve", "console"]) {
  test(`under ${command}, a waiting call appears, is approved and returns its result`, async (t) => {
    const { shop, page, press, agent, assertNoReload } = await scene(t, "Approvals", { command });
    await page.getByText("Nothing awaits approval").waitFor();
    await agent.call("orders.get", { order: 7 });
    const waiting = agent.call("orders.refund", { order: 7, amount: 250 });

    const card = await page.getByRole("article").innerText();
    for (const shown of [/amount\s+250/, /Refunds over 100 need a person/, /orders\.get/, /(min|\d) left/]) assert.match(card, shown);
    assert.match(await page.title(), /^\(1\)/);
    assert.deepEqual(shop.ran, ["orders.get"]);
    await press("Approve once");
    assert.equal((await waiting).text, "orders.refund has run.");
    await page.getByText("Nothing awaits approval").waitFor();
    await assertNoReload();
  });
}

test("a call is rejected by keyboard, and a typed reason outlasts an update", async (t) => {
  const { shop, page, agent, assertNoReload } = await scene(t, "Approvals");
  const waiting = agent.call("orders.refund", { order: 7, amount: 250 });
  await page.getByRole("article").waitFor();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  while (await page.evaluate(() => document.activeElement.name !== "reason")) await page.keyboard.press("Tab");
  await page.keyboard.type("Wrong ");
  await page.keyboard.press("Enter");

  agent.call("orders.refund", { order: 8, amount: 300 }).catch(() => {});
  await page.getByRole("article").nth(1).waitFor();
  await page.keyboard.type("order.");
  await page.keyboard.press("Tab");
  await page.locator("button:focus:enabled:not([aria-disabled])").press("Enter");
  const answer = await waiting;
  assert.deepEqual([answer.code, answer.text.includes("Wrong order."), shop.ran], ["approval_rejected", true, []]);
  await assertNoReload();
});

for (const wait of [0, 55]) {
  test(`of two who answer one ticket, the later is told who and how until they dismiss it (wait ${wait})`, async (t) => {
    const { shop, page, press, told, freeze, updates, goTo, agent, colleague, api } = await scene(t, "Approvals", { wait });
    const ben = await colleague("ben", "Approvals");
    const call = agent.call("orders.refund", { order: 7, amount: 250 });
    await page.getByRole("article").waitFor();
    const [{ ticket }] = await api("approvals");
    await freeze();
    await ben.press("Approve once");
    await ben.told("You approved orders.refund");
    await call;

    await press("Reject");
    await told(/not taken.*answered by ben, who approved it/);
    await updates(3);
    await goTo("Calls");
    await told(/answered by ben/);
    await press("Dismiss");
    assert.equal(await page.locator("#outcomes li").count(), 0);
    assert.deepEqual([(await api(`approvals/${ticket}`)).state, shop.ran.length], wait ? ["used", 1] : ["approved", 0]);
    await page.getByRole("row", { name: /held then approved.*orders\.refund/ }).waitFor();
  });
}

test("a reason that is too long is refused, not cut, and a lost answer is put into words", async (t) => {
  const { page, press, told, agent, api } = await scene(t, "Approvals", { wait: 0 });
  await agent.call("orders.refund", { order: 7, amount: 250 });
  await page.getByLabel("Reason").fill("é".repeat(1001));
  await press("Reject");
  await told("the reason has 2002 bytes, and may have 2000");

  await page.getByLabel("Reason").fill("");
  await page.route("**/reject", (route) => route.abort());
  await press("Reject");
  await told("The console did not answer");
  assert.equal((await api("approvals")).length, 1);
});

test("deep and long arguments can be read on a phone", async (t) => {
  const { page, agent } = await scene(t, "Approvals", { wait: 0, device: PHONE });
  const text = "the end of it ".repeat(9);
  const deep = Array.from({ length: 20 }).reduce((inner) => ({ a_rather_long_name_for_a_field: inner }), text);
  await agent.call("orders.refund", { amount: 250, deep });
  assert.ok((await page.getByText(text).boundingBox()).width > 200);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
});

test("a new hold raises a notification, once that is asked for", async (t) => {
  const { page, press, goTo, agent } = await scene(t, "Calls", { wait: 0 });
  await page.addInitScript(() => {
    window.raised = [];
    window.Notification = class {
      static permission = sessionStorage.permission;
      static requestPermission = async () => (this.permission = sessionStorage.permission = "granted");
      constructor(title) {
        raised.push(title);
      }
    };
  });
  await goTo("Approvals");
  await agent.call("orders.refund", { order: 7, amount: 250 });
  await page.locator("#nav .count").waitFor();
  assert.deepEqual(await page.evaluate(() => raised), []);
  await press("Notify me of holds");
  await page.getByRole("button", { pressed: true }).waitFor();
  await goTo("Calls");
  await page.getByLabel("Pause updates").check();
  await agent.call("orders.refund", { order: 8, amount: 250 });
  await page.locator("#nav .count", { hasText: "2" }).waitFor();
  assert.deepEqual(await page.evaluate(() => raised), ["A call awaits approval"]);
});
