// A browser, signed in to a world's daemon. It is Chromium, unless FIREFOX names that program. CHROMIUM names another build.

import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { chromium } from "playwright-core";
// Later versions send a command that Firefox ESR does not know.
import { firefox } from "playwright-for-firefox";
import { PATIENCE_MS } from "./world.js";

const QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];

const DESKTOP = { viewport: { width: 1440, height: 900 } };
export const PHONE = { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true };

function needsKey(address) {
  const { protocol, pathname } = new URL(address);
  return protocol === "http:" && !["/", "/login"].includes(pathname) && !pathname.startsWith("/web/");
}

export function launch() {
  if (process.env.FIREFOX) return firefox.launch({ channel: "moz-firefox", executablePath: process.env.FIREFOX });
  const onPath = process.env.PATH.split(path.delimiter).map((folder) => path.join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find((file) => fs.existsSync(file));
  assert.ok(executablePath, "put chromium on PATH, or set CHROMIUM");
  return chromium.launch({ executablePath, args: QUIET });
}

export async function linkOf(world) {
  return (await world.cli("web", "--no-open")).match(/http:\S+/)[0];
}

/**
 * A page in a profile of its own, which closes with the world. `options` are those of Playwright's `newContext`.
 * `page.faults` collects exceptions, breaches of the CSP, requests to any other origin and those to the API with no key.
 * `page.asked` collects all requests.
 */
export async function newPage(browser, world, options = {}) {
  const context = await browser.newContext({ ...DESKTOP, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  world.cleanups.push(() => context.close());
  const page = Object.assign(await context.newPage(), { faults: [], asked: [] });
  const { url } = world.daemon;
  page.on("pageerror", (error) => page.faults.push(error.stack));
  page.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && page.faults.push(line.text()));
  context.on("request", (request) => {
    if (new URL(request.url()).origin === url) page.asked.push(request.url().replace(url, ""));
    else page.faults.push(`a request to ${request.url()}`);
    if (needsKey(request.url()) && !("x-relume-key" in request.headers()))
      page.faults.push(`a request with no key to ${request.url()}`);
  });
  return page;
}

/** Follows a new link, and returns once the board is drawn. It starts the daemon if need be. */
export async function signIn(browser, world, options) {
  const link = await linkOf(world);
  const page = await newPage(browser, world, options);
  await page.goto(link);
  await page.locator(".panel:visible, .board .empty:visible").first().waitFor();
  return page;
}

/** Firefox's driver cannot make a touch screen. */
export const tap = (locator) => (process.env.FIREFOX ? locator.click() : locator.tap());

export const panelOf = (page, session) => page.locator(`.panel[data-session="${session}"]`);

/** `route` is as in the address: `session=ID` for one panel at full size, `view=journal`, or both with `&`. */
export const visit = (page, route) => page.evaluate((hash) => void location.assign(`#${hash}`), route);

export const connection = (page, state) =>
  page.locator(`body[data-connection="${state}"]`).waitFor({ state: "attached" });

export async function send(panel, text) {
  await panel.getByLabel("Message").fill(text);
  await panel.getByLabel("Message").press("Enter");
}

/** Gives a session so many cells, and so twice as many items. */
export async function fillWithCells(world, session, count) {
  for (let index = 0; index < count; index++) {
    // A session queues 256 at most.
    const waits = index % 200 === 199 || index === count - 1;
    await world.submit(session, { kind: "cell", code: `print("cell", ${index})` }, waits ? 600 : 0);
  }
}
