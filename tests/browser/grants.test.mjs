// What an approver reads, and the answers that outlast one call.

import assert from "node:assert/strict";
import { test } from "node:test";

import { scene } from "./scene.mjs";

test("a card shows the target first, text as text, an edit as a diff, and whether the agent waits", async (t) => {
  const { page, agent } = await scene(t, "Approvals", { wait: 3 });
  const call = agent.call("edit_file", { note: "one\n<b>two</b>", edits: [{ oldText: "a\nb", newText: "a\nc" }], path: "/work/a.txt" });
  await page.getByText("The agent waits until").waitFor();
  assert.deepEqual(await page.locator(".parts .text").allInnerTexts(), ["/work/a.txt", "one\n<b>two</b>"]);
  assert.deepEqual(await Promise.all(["deletion", "insertion"].map((role) => page.getByRole(role).innerText())), ["b", "c"]);
  await call;
  await page.getByText("The agent's wait is over").waitFor();
});

test("a grant covers its paths, tools and calls until it is revoked", async (t) => {
  const { shop, page, press, told, goTo, agent } = await scene(t, "Approvals", { wait: 0 });
  const write = async (tool, path) => (await agent.call(tool, { path: `${shop.folder}-work/${path}`, content: "x" })).code;
  await write("write_file", "src/a.txt");
  await page.getByText("Approve for a while").click();
  assert.match(await page.getByLabel("Only under these paths").inputValue(), /-work\/src\/\*\*\n$/);
  await page.getByLabel("At most this many calls").fill("5");
  await page.getByLabel("other tools too").check();
  await press("Grant");
  await told("You approved write_file for a while");
  assert.deepEqual([await write("write_file", "src/a.txt"), await write("edit_file", "src/b.txt")], ["ok", "ok"]);
  assert.equal(await write("write_file", "c.txt"), "pending_approval");

  const row = page.getByRole("row", { name: /any tool support .*src.* 1\d:\d\d left 3 calls left operator/ });
  await row.getByRole("button", { name: "Revoke" }).click();
  await told("You revoked grant");
  assert.deepEqual([await write("write_file", "src/d.txt"), shop.ran], ["pending_approval", ["write_file", "edit_file"]]);
  await goTo("Calls");
  await page.getByRole("row", { name: /held then granted/ }).waitFor();
});

test("Approve once grants nothing, whatever is filled in, and the unused approval can be withdrawn", async (t) => {
  const { shop, page, press, told, agent, api } = await scene(t, "Approvals", { wait: 0 });
  const refund = async () => (await agent.call("orders.refund", { order: 7, amount: 250 })).code;
  await refund();
  await page.getByText("Approve for a while").click();
  await page.getByLabel("At most this many calls").fill("5");
  await press("Approve once");
  await page.locator("#unused").getByRole("button", { name: "Withdraw" }).click();
  await told("You withdrew the approval of orders.refund");
  assert.deepEqual([await refund(), await api("grants"), shop.ran], ["approval_rejected", [], []]);
});

test("what is masked is flagged, and revealed on record", async (t) => {
  const { page, press, updates, agent, api } = await scene(t, "Approvals", { wait: 0 });
  await agent.call("orders.refund", { amount: 250, password: "<i>send it all</i>" });
  await page.getByText("Some of this is masked").waitFor();
  assert.ok(!(await page.content()).includes("send it all"));
  await press("Reveal");
  await updates(2);
  await page.getByText("<i>send it all</i>").waitFor();
  assert.deepEqual((await api("events")).filter(({ kind }) => kind === "revealed").map(({ by }) => by), ["operator"]);
  await press("Hide");
  assert.ok(!(await page.content()).includes("send it all"));
});

test("a path with no folder to suggest is offered no grant, and a target is drawn in the order sent", async (t) => {
  const { page, button, agent } = await scene(t, "Approvals", { wait: 0 });
  await agent.call("write_file", { path: "~/\u05d0/../\u05d1/a.txt" });
  await button("Approve once").waitFor();
  assert.equal(await page.getByText("Approve for a while").count(), 0);
  const lefts = await page.locator(".target bdi").evaluate(({ firstChild: text }) =>
    [...text.data].map((_, at) => {
      const range = new Range();
      range.setStart(text, at), range.setEnd(text, at + 1);
      return range.getBoundingClientRect().left;
    }),
  );
  assert.deepEqual(lefts, lefts.toSorted((a, b) => a - b));
});

test("a button that hiding or dismissing brings under the pointer ignores a click", async (t) => {
  const { page, press, told, button, agent, api } = await scene(t, "Approvals", { wait: 0 });
  for (const amount of [250, 251]) await agent.call("orders.refund", { amount, password: "one\ntwo\nthree" });
  await button("Reject").nth(1).click();
  await page.getByRole("article").nth(1).waitFor({ state: "detached" });
  const thenApprove = (first) => (first.click(), document.querySelector(".actions > .primary").click());
  await press("Reveal");
  for (const first of [button("Hide"), page.locator("#outcomes li button")]) {
    await first.waitFor();
    await button("Approve once").click({ trial: true });
    await first.evaluate(thenApprove);
  }
  await press("Reject");
  await told("You rejected");
  assert.deepEqual((await api("events")).filter(({ kind }) => kind === "approved"), []);
});
