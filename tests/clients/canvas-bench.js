// The canvas's budgets: `node canvas-bench.js`, with RELUME_BINARY naming a release build. It fails if one is missed.

import { setTimeout as sleep } from "node:timers/promises";
import { fillWithCells, launch, signIn } from "./canvas-browser.js";
import { World } from "./world.js";

const [CELLS, RUNS, BUDGET_MS] = [5000, 7, 500];
const [SESSIONS, ROUNDS, ROUND_MS] = [50, 100, 50];

const rank = (values, part) => Math.round(values.toSorted((a, b) => a - b)[Math.floor(part * (values.length - 1))]);
const spread = (values) => `median ${rank(values, 0.5)} ms, worst ${rank(values, 1)} ms`;

/** Runs in the page. `painted(text)` gives the time after the first frame that has that output. */
function watchPaint() {
  window.painted = (text) =>
    new Promise((resolve) => {
      const look = () => {
        const isThere = [...document.querySelectorAll(".output")].at(-1)?.textContent === text;
        if (isThere) setTimeout(() => resolve(performance.now()));
        else requestAnimationFrame(look);
      };
      requestAnimationFrame(look);
    });
}

async function longSession(browser, world) {
  await world.create("long");
  await world.create("other");
  await fillWithCells(world, "long", CELLS);
  const [page, last] = [await signIn(browser, world), `cell ${CELLS - 1}`];
  await page.addInitScript(`(${watchPaint})(); window.first = painted(${JSON.stringify(last)})`);
  const [loads, attaches] = [[], []];
  for (let run = 0; run < RUNS; run++) {
    await page.goto("about:blank");
    await page.goto(`${world.daemon.url}/#session=long`);
    loads.push(await page.evaluate(() => window.first));
    await page.locator('.row[data-id="other"]').click();
    await page.locator(".welcome").waitFor();
    const attach = async (text) => {
      const start = performance.now();
      document.querySelector('.row[data-id="long"]').click();
      return (await window.painted(text)) - start;
    };
    attaches.push(await page.evaluate(attach, last));
  }
  console.log(`attach to ${2 * CELLS} items, from a click: ${spread(attaches)} (budget ${BUDGET_MS} ms)`);
  console.log(`the same with the page's own load: ${spread(loads)}`);
  return rank(attaches, 0.5) <= BUDGET_MS;
}

/** Runs in the page. Each delta is the time at which it was sent, so a card's last word gives its lag. */
function watchCards() {
  const [seen, figures] = [new Map(), { lags: [], frames: [] }];
  let before = performance.now();
  const look = () => {
    figures.frames.push(performance.now() - before);
    before = performance.now();
    for (const gist of document.querySelectorAll(".card > .gist")) {
      const sent = Number(gist.textContent.match(/\d{13}$/)?.[0]);
      if (sent && seen.get(gist) !== sent) figures.lags.push(Date.now() - sent);
      seen.set(gist, sent);
    }
    requestAnimationFrame(look);
  };
  requestAnimationFrame(look);
  window.figures = figures;
}

async function busyBoard(browser, world) {
  const requests = [];
  for (let index = 0; index < SESSIONS; index++) {
    await world.create(`s${index}`);
    await world.say(`s${index}`, `Task ${index}`);
    requests.push(await world.model.next());
  }
  const page = await signIn(browser, world);
  await page.waitForFunction(
    (count) => [...document.querySelectorAll(".card > .gist:not(:empty)")].length === count,
    SESSIONS,
  );
  await page.evaluate(watchCards);
  for (let round = 0; round < ROUNDS; round++) {
    for (const request of requests) request.stream(` ${Date.now()}`);
    await sleep(ROUND_MS);
  }
  const { lags, frames } = await page.evaluate(() => window.figures);
  for (const request of requests) request.answer();
  await page.waitForFunction(
    (count) => document.querySelectorAll('.panel[data-state="idle"]').length === count,
    SESSIONS,
  );
  const streams = page.asked.filter((path) => path.includes("events")).length;
  console.log(`${SESSIONS} sessions, each with a delta every ${ROUND_MS} ms: ${streams} event stream`);
  console.log(`from the model to a card: ${spread(lags)}, 95% within ${rank(lags, 0.95)} ms`);
  console.log(`between frames: ${spread(frames)}`);
  return streams === 1;
}

const browser = await launch();
try {
  for (const measure of [longSession, busyBoard]) {
    const world = await World.open({ after() {} });
    try {
      await world.start();
      if (!(await measure(browser, world))) process.exitCode = 1;
    } finally {
      await world.close();
    }
  }
} finally {
  await browser.close();
}
