// Tokens and policy.

import assert from "node:assert/strict";
import { test } from "node:test";

import { PHONE, scene } from "./scene.mjs";

test("a token is made and revoked, policy is asked, and signing out shuts the door", async (t) => {
  const { shop, page, open, press } = await scene(t, "Agents");
  await page.getByLabel("Abilities").fill("orders.get, orders.list");
  await press("Create token");
  const headers = { authorization: `Bearer ${await page.locator(".secret").innerText()}` };
  assert.equal((await fetch(shop.url, { headers })).status, 405);
  page.once("dialog", (dialog) => dialog.accept());
  await press("Revoke");
  await page.getByRole("row", { name: /orders\.get orders\.list.*revoked/ }).waitFor();
  assert.equal((await fetch(shop.url, { headers })).status, 401);

  await open(page.getByRole("link", { name: "Policy" }));
  await page.getByLabel("Agent").fill("support");
  await page.getByLabel("Calls the tool").fill("orders.refund");
  await page.getByLabel("With the arguments").fill('{"amount": 101}');
  await press("Check");
  assert.match(await page.locator(".answer").innerText(), /require approval by rule large-refunds/);

  await press("Sign out");
  await page.getByLabel("Operator token").fill("token-of-support");
  await press("Sign in");
  await page.getByText("That is not an operator's token").waitFor();
});

test("pressing Create token twice makes one token, whose secret is in view until it is dismissed", async (t) => {
  const { page, button, press, updates, api } = await scene(t, "Agents", { device: PHONE });
  await button("Create token").dblclick({ delay: 120 });
  await page.locator(".secret").waitFor();
  await page.keyboard.press("Enter");
  await updates(2);
  const { y, height } = await page.locator(".secret").boundingBox();
  assert.deepEqual([(await api("tokens")).length, y > 0 && y + height < 760], [1, true]);
  await press("I have copied it");
  await press("Create token");
  await page.locator("#tokens tbody tr").nth(1).waitFor();
});

test("a token that can't work is marked, and an ability that names nothing is refused", async (t) => {
  const { shop, page, press, agent, api } = await scene(t, "Agents");
  await agent.tools();
  await page.getByLabel("Abilities").fill(",");
  await press("Create token");
  await page.getByText("an ability must name something").waitFor();
  assert.deepEqual(await api("tokens"), []);

  await page.getByLabel("Agent").selectOption("support");
  await page.getByLabel("Abilities").fill("ordres.get");
  await press("Create token");
  await page.locator(".answer").getByText("did you mean `orders.get`").waitFor();
  await shop.run("token", "create", "--agent", "support", "--name", "brief", "--expires", "1s");
  await shop.run("token", "create", "--agent", "reporting", "--name", "orphan");
  shop.save((config) => config.replace(/agents\.reporting.*/, ""));
  for (const name of [/ordres\.get.*matches no tool/, /orphan.*agent gone/, /brief.*expired/]) await page.getByRole("row", { name }).waitFor();
});

test("the agent that was chosen for a token stays chosen while the config gains another", async (t) => {
  const { shop, page, press, api } = await scene(t, "Agents");
  await page.getByLabel("Agent").selectOption("reporting");
  shop.save((config) => `agents.accounts = { token = "token-of-accounts", allow = ["*"] }\n${config}`);
  await page.locator("option[value=accounts]").waitFor({ state: "attached" });
  await press("Create token");
  await page.locator(".secret").waitFor();
  assert.deepEqual((await api("tokens")).map(({ agent }) => agent), ["reporting"]);
});

test("a check and a replay say what limits and approvals do to a call", async (t) => {
  const { shop, page, open, goTo, press, agent } = await scene(t, "Policy", { wait: 0 });
  for (const _ of [1, 2, 3]) await agent.call("orders.export");
  await shop.run("approve", (await agent.call("orders.refund", { amount: 250 })).ticket);
  await page.getByLabel("Agent").fill("support");
  await page.getByLabel("With the arguments").fill('{"amount": 250}');
  for (const [tool, note] of [["orders.export", /would be refused just now/], ["orders.refund", /is approved, so the call would run/]]) {
    await page.getByLabel("Calls the tool").fill(tool);
    await press("Check");
    assert.match(await page.locator(".answer > :first-child").innerText(), note);
  }
  await goTo("Calls");
  await open(page.getByRole("row", { name: /rate limited/ }).getByRole("link"));
  await press("Replay under today's policy");
  assert.match(await page.locator(".answer > :first-child").innerText(), /refused by a rate limit, which a replay leaves out/);
});

test("a default decision shows where there are no rules", async (t) => {
  const edit = (config) => config.replace(/defaults\.decision.*/s, 'defaults.decision = "deny"');
  const { page } = await scene(t, "Policy", { edit });
  assert.match(await page.locator(".rules").innerText(), /When no rule matches\s+deny/);
});
