// What each test starts from: a guard, an agent, and an operator who is signed in.

import assert from "node:assert/strict";
import { after, before } from "node:test";

import { launch, Shop } from "./harness.mjs";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */
/** @typedef {import("node:test").TestContext} Test */

export const PHONE = { viewport: { width: 390, height: 760 }, hasTouch: true };

/** @type {import("playwright-core").Browser} */
let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

/** A browser of its own. The test fails on any script error or CSP report. @type {(t: Test, options?: object) => Promise<Page>} */
export async function newPage(t, options = {}) {
  const [context, faults] = [await browser.newContext(options), []];
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  context.setDefaultTimeout(20_000);
  context.on("weberror", (error) => faults.push(error.error().message));
  context.on("console", (message) => /Content.Security/i.test(message.text()) && faults.push(message.text()));
  return context.newPage();
}

/** Signs in by a link, and opens the page with this name. @type {(page: Page, link: string, pageName: string) => Promise<object>} */
export async function visit(page, link, pageName) {
  await page.goto(link);
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  assert.ok(!page.url().includes("token"));
  /** @param {Locator} link */
  const open = async (link) => {
    await Promise.all([page.waitForEvent("load"), link.click()]);
    await page.evaluate(() => (window.loadedOnce = true));
  };
  /** @param {string} name */
  const goTo = (name) => open(page.locator("#nav").getByRole("link", { name }));
  /** @param {string} name */
  const button = (name) => page.getByRole("button", { name, exact: true });
  await goTo(pageName);
  return {
    page,
    open,
    goTo,
    button,
    press: (name) => button(name).click(),
    told: (text) => page.locator("#outcomes li").filter({ hasText: text }).waitFor(),
    assertNoReload: async () => assert.ok(await page.evaluate(() => window.loadedOnce)),
    /** Keeps the page as it is, like one whose next update has not come yet. */
    freeze: () => page.route(page.url(), (route) => (route.request().headers()["if-none-match"] ? route.fulfill({ status: 304 }) : route.continue())),
    /** Resolves after the page has asked for this many updates. */
    updates: async (count) => {
      while (count-- > 0) await page.waitForResponse((response) => response.url() === page.url());
    },
  };
}

/**
 * @param {Test} t
 * @param {string} pageName
 * @param {{ command?: string, wait?: number, edit?: (config: string) => string, device?: object }} [options]
 */
export async function scene(t, pageName, { command = "serve", wait = 55, edit, device } = {}) {
  const [page, shop] = [await newPage(t, device), await Shop.open(wait, edit)];
  t.after(() => shop.close());
  const link = await shop.start(command);
  /** @param {string} name */
  const linkFor = async (name) => link.replace(/#.*/, `#token=${await shop.run("token", "create", "--operator", name)}`);
  return {
    ...(await visit(page, link, pageName)),
    shop,
    link,
    linkFor,
    agent: await shop.agent("support"),
    colleague: async (name, pageName) => visit(await newPage(t), await linkFor(name), pageName),
    api: async (path) => {
      const headers = { authorization: `Bearer ${link.split("=")[1]}` };
      return (await fetch(new URL(`api/${path}`, link), { headers })).json();
    },
  };
}
