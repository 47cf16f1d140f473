// What the canvas's tests share.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { isDeepStrictEqual } from "node:util";
import { launch, panelOf, signIn } from "./canvas-browser.js";
import { ROOT, until, World } from "./world.js";

export const browser = await launch();
after(() => browser.close());

/** A test with a running daemon and the session `main`. It fails on any fault in a page that `open` gave. */
export function scene(name, config, play) {
  test(name, async (context) => {
    const [world, pages] = [await World.open(context, config), []];
    await world.start();
    await world.create("main");
    const open = async (options) => {
      const page = await signIn(browser, world, options);
      pages.push(page);
      return { page, panel: panelOf(page, "main") };
    };
    await play(world, open);
    assert.deepEqual(
      pages.flatMap((page) => page.faults),
      [],
    );
  });
}

/** Waits until `look` gives just this. */
export function becomes(look, expected) {
  const describe = async () => `${JSON.stringify(expected)}, but it is ${JSON.stringify(await look())}`;
  return until(async () => isDeepStrictEqual(await look(), expected), describe);
}

export const shows = (locator, texts) =>
  becomes(async () => (await locator.allTextContents()).map((text) => text.trim()), texts);

export const messages = (panel) => panel.locator(".item.user .said, .item.assistant > .prose");

export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();

export const stateOf = async (world, session) => (await world.api("GET", `/sessions/${session}`)).state;

/** A whole turn with no call. Gives the model's request. */
export async function exchange(world, session, question, answer) {
  await world.say(session, question);
  const request = await world.model.next();
  request.answer(answer);
  await becomes(() => stateOf(world, session), "idle");
  return request;
}

/** Call it before the session that is to have the server is made. */
export function addServer(world) {
  const options = JSON.stringify({ log: `${world.root}/fake.log` });
  const script = 'echo "the tracker is up" >&2; exec python3 "$0" "$1"';
  world.configure({
    mcpServers: { tracker: { command: "sh", args: ["-c", script, `${ROOT}/tests/servers/fake.py`, options] } },
  });
}

/** A picture of 3 by 2 pixels. */
export const MAKE_PNG = `import struct, zlib
chunk = lambda kind, data: struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
header, rows = struct.pack(">IIBBBBB", 3, 2, 8, 0, 0, 0, 0), zlib.compress(bytes(8))
open("plot.png", "wb").write(b"\\x89PNG\\r\\n\\x1a\\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
`;
