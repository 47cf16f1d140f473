// What the terminal shows of a workspace on a host. tests/blackbox/ssh/ has the real ssh; here a script stands in for it.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { Terminal } from "./tmux.js";
import { World } from "./world.js";

test("the terminal works on a host, and says while that is out of reach", async (t) => {
  const world = await World.open(t, { approval: "auto" });
  const host = world.addHost();
  const terminal = await Terminal.open(world, "relume --workspace box:~/workspace");
  await terminal.shows(`box:${world.workspace}`);
  terminal.enter("work");
  const request = await world.model.next();
  host.cut();
  request.call("shell", { command: "touch made" });
  await terminal.shows("box is out of reach");
  host.restore();
  (await world.model.next()).answer("Made it.");
  await terminal.until((text) => text.includes("Made it.") && !text.includes("out of reach"), "no notice");
  assert.ok(fs.existsSync(`${world.workspace}/made`));
});
