// The README's pictures of the canvas. The model's words are scripted; the daemon, the tools and the crash are real.

import fs from "node:fs";
import { panelOf, signIn, visit } from "./canvas-browser.js";
import { PROJECT } from "./canvas-project.js";
import { until, World } from "./world.js";

const SCREEN = { viewport: { width: 1640, height: 1000 }, reducedMotion: "reduce", locale: "en-GB" };

const ASK_HELPER = `helper = await agents.spawn("Who needs exact delays?")
print(await helper.wait())`;
const PLOT = `import chart, retry, simulate
jitter = lambda n: retry.uniform(0, 2 * retry.delay(n))
old, new = map(simulate.load, [retry.delay, jitter])
show(chart.bars(old, new))
print(f"peak {max(old)}/s, with jitter {max(new)}/s")`;
const NOTES = `## Courier 2.4

Receivers can now check who sent a webhook, and ask again for any that they missed.

- **Signed payloads.** Each request has a signature.
- **Replay by date**, for a whole endpoint.
- A redirect no longer loses the body.

### Upgrading

Python 3.8 is no longer`;

/** Writes canvas.png and inspector.png. */
export async function takeCanvasPictures(browser, folder) {
  const world = await World.open({ after() {} }, { approval: "auto", model: "mock/scripted" });
  try {
    const reply = await playScene(world);
    fs.mkdirSync(folder, { recursive: true });
    await pictureBoard(await signIn(browser, world, SCREEN), reply, `${folder}/canvas.png`);
    await pictureInspector(await signIn(browser, world, { ...SCREEN, colorScheme: "dark" }), `${folder}/inspector.png`);
  } finally {
    await world.close();
  }
}

async function pictureBoard(page, reply, path) {
  const main = panelOf(page, "retries");
  reply.stream(NOTES);
  await panelOf(page, "notes").getByRole("heading", { name: "Upgrading" }).waitFor();
  await panelOf(page, "floor").locator(".approval").waitFor();
  await main.locator(".call img").evaluate((image) => image.decode());
  for (const summary of [".call:has(.patch)", ".diff"]) await main.locator(`${summary} > summary`).click();
  await main.locator(".diff .patch .added").waitFor();
  await shoot(page, path);
}

async function pictureInspector(page, path) {
  await visit(page, "view=journal");
  await page.locator(".restart.crash").waitFor();
  await page.locator('.restart ~ .event[data-type="request_recorded"]').first().click();
  await page.getByRole("tab", { name: "Session" }).click();
  await page.locator(".past .keyword").first().waitFor();
  await page.locator(".past img").evaluate((image) => image.decode());
  await page.locator(".restart").evaluate((row) => row.scrollIntoView({ block: "center" }));
  await shoot(page, path);
}

async function shoot(page, path) {
  await page.mouse.move(0, 0);
  await page.evaluate(() => document.activeElement.blur());
  // Text is plain until the daemon has rendered it.
  await page.waitForFunction(() => !document.querySelector(".prose > .verbatim"));
  await page.screenshot({ path });
  if (page.faults.length) throw new Error(page.faults.join("\n"));
}

/** Leaves a finished session, its subagent, its fork waiting for an approval, and one more whose reply is open. Gives that reply. */
async function playScene(world) {
  for (const [name, content] of Object.entries(PROJECT)) world.write(`courier/${name}`, content);
  await world.start();
  const helper = await fixRetries(world);
  await forkForFloor(world);
  const reply = await draftNotes(world);
  const box = (x, y, w, h) => ({ x, y, w, h, isPinned: true });
  await world.api("PUT", "/layout", {
    view: { x: 24, y: 24, zoom: 1 },
    panels: {
      retries: box(0, 0, 480, 952),
      floor: box(536, 0, 420, 552),
      [helper]: box(536, 572, 420, 340),
      notes: box(984, 96, 352, 640),
    },
  });
  return reply;
}

const create = (world, session) =>
  world.api("PUT", `/sessions/${session}`, { workspace: `${world.workspace}/courier` });

const reaches = (world, session, state) =>
  until(async () => (await world.api("GET", `/sessions/${session}`)).state === state);

const replace = (old_str, new_str) => ({ command: "str_replace", path: "retry.py", old_str, new_str });

/** Gives the subagent's id. */
async function fixRetries(world) {
  const { model } = world;
  await create(world, "retries");
  await world.say("retries", "Webhook retries come in waves. Fix it.");
  (await model.next()).call("python", { code: ASK_HELPER });
  (await model.next()).call("shell", { command: "grep 'delay(' send.py eta.py" });
  (await model.next()).answer("No one. `eta.py` only needs their mean.");

  // The daemon dies while the model is asked, and asks again.
  await model.next();
  await world.kill();
  await world.start();
  (await model.next()).call("python", { code: PLOT });
  (await model.next()).call("text_editor", replace("CAP_S, wait)", "CAP_S, uniform(0, 2 * wait))"));
  (await model.next()).answer(
    "Every client waited the same 2, 4, 8… seconds, so they all came back together. **Jitter** spreads them out.",
  );
  await reaches(world, "retries", "idle");
  return (await world.api("GET", "/sessions/retries/subagents")).items[0].id;
}

async function forkForFloor(world) {
  await world.api("PUT", "/sessions/floor", { fork: { session: "retries" } });
  await world.api("PATCH", "/sessions/floor/configuration", { approval: "edits" });
  await world.say("floor", "Never retry within the first second.");
  (await world.model.next()).call("text_editor", replace("uniform(0, 2", "uniform(1, 2"));
  (await world.model.next()).call("shell", { command: "python3 -m unittest test_retry" });
  await reaches(world, "floor", "awaiting_approval");
}

async function draftNotes(world) {
  await create(world, "notes");
  await world.say("notes", "Draft the release notes for 2.4");
  (await world.model.next()).call("shell", { command: "cat CHANGES" });
  return world.model.next();
}
