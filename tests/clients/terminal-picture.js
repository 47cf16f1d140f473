// Plays a turn in tmux, and has a browser draw what is on tmux's screen.

import { AnsiUp } from "ansi_up";
import { Terminal } from "./tmux.js";
import { World } from "./world.js";

const SOURCE = `def delay(attempt, base=0.5, cap=30):
    """Seconds to wait before the next try."""
    return max(cap, base * 2**attempt)
`;
const TEST = `import unittest
from backoff import delay

class Delay(unittest.TestCase):
    def test_is_capped(self):
        self.assertEqual(delay(10), 30)
`;
const STYLE = `body { margin: 0; width: fit-content; background: #14161c }
pre { margin: 0; padding: 22px 26px; background: #14161c; color: #d8dce6; font: 14px/1.4 "JetBrains Mono", "DejaVu Sans Mono", monospace; font-variant-ligatures: none }
.ansi-red-fg { color: #f47c88 } .ansi-green-fg { color: #8fd19e } .ansi-yellow-fg { color: #ecc477 }
.ansi-blue-fg { color: #82b1ff } .ansi-magenta-fg { color: #cf9cf2 } .ansi-cyan-fg { color: #6fd3de }`;

async function play(world) {
  world.write("backoff.py", SOURCE);
  world.write("test_backoff.py", TEST);
  await world.start();
  await world.create("retries");
  const terminal = await Terminal.open(world, "clear; relume attach retries", { columns: 104, rows: 44 });
  await terminal.shows("mock/model-1");
  terminal.enter("Retries wait far too long. Find out why in @backoff.py and mend it.");
  (await world.model.next()).call("python", { code: "from backoff import delay\n[delay(n) for n in range(9)]" });
  await terminal.shows("asks to call python", "enter to choose");
  terminal.press("y");
  const edit = { command: "str_replace", path: "backoff.py", old_str: "max(cap", new_str: "min(cap" };
  (await world.model.next())
    .stream("The **cap** acts as a floor: `max` should be `min`, so even the first retry waits 30 s.")
    .call("text_editor", edit);
  (await world.model.next()).call("shell", { command: "python3 -m unittest && git diff --stat" });
  await terminal.shows("asks to call shell", "enter to choose");
  return terminal.tmux("capture-pane", "-p", "-e");
}

export async function takeTerminalPicture(browser, folder) {
  const world = await World.open({ after() {} }, { approval: "edits" });
  const screen = await play(world).finally(() => world.close());
  const painter = Object.assign(new AnsiUp(), { use_classes: true, faintStyle: "opacity:0.55" });
  const page = await browser.newPage({ deviceScaleFactor: 1.5 });
  // The first row names the throw-away folder.
  const rows = screen.trim().split("\n").slice(2).join("\n").trim();
  await page.setContent(`<style>${STYLE}</style><pre>${painter.ansi_to_html(rows)}</pre>`);
  await page.locator("pre").screenshot({ path: `${folder}/terminal.png` });
  await page.close();
}
