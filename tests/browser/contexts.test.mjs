// Callers' labels, and what gave them.

import assert from "node:assert/strict";
import { test } from "node:test";

import { scene } from "./scene.mjs";

test("a context appears, and its reset lets the call through", async (t) => {
  const { shop, page, open, press, agent, assertNoReload } = await scene(t, "Contexts");
  await agent.call("tickets.read");
  assert.deepEqual([(await agent.call("email.send")).code, shop.ran], ["context", ["tickets.read"]]);
  await page.getByText("untrusted_content").waitFor();
  await assertNoReload();

  await open(page.getByRole("link", { name: "support" }));
  await page.getByLabel("Reason").fill("A new conversation.");
  await press("Reset");
  await page.getByRole("row", { name: /context reset operator .*A new conversation/ }).waitFor();
  assert.equal((await agent.call("email.send")).code, "ok");
});

test("among 213 callers, a hold leads to its cause, and the list can be searched and paged", async (t) => {
  const names = Array.from({ length: 212 }, (_, number) => `clerk-${number}`);
  const agents = names.map((name) => `agents.${name} = { token = "token-of-${name}", allow = ["*"] }\n`).join("");
  const edit = (config) => agents + config.replace('action = "deny"', 'action = "require_approval"');
  const { shop, page, open, goTo, button, agent } = await scene(t, "Events", { wait: 0, edit });
  await agent.call("tickets.read", { ticket: "the-cause" });
  for (let start = 0; start < names.length; start += 16) {
    await Promise.all(names.slice(start, start + 16).map(async (name) => (await shop.agent(name)).call("tickets.read")));
  }
  await agent.call("email.send");
  await goTo("Approvals");
  await open(page.getByRole("listitem").filter({ hasText: "untrusted_content" }).getByRole("link", { name: "tickets.read" }));
  assert.match(await page.locator("#call").innerText(), /the-cause/);

  await goTo("Contexts");
  const [callers, more] = [[], page.getByRole("link", { name: "More callers" })];
  for (;;) {
    callers.push(...(await page.locator("tbody a").allInnerTexts()));
    if (!(await more.count())) break;
    await open(more);
  }
  assert.deepEqual(callers.sort(), [...names, "support"].sort());
  await page.getByLabel("Agent, user or label").fill("SUPP");
  await open(button("Search"));
  assert.deepEqual(await page.locator("tbody a").allInnerTexts(), ["support"]);
});
