// Rewinds with files, and their undoing.

import assert from "node:assert/strict";
import fs from "node:fs";
import { PHONE, send } from "./canvas-browser.js";
import { becomes, exchange, messages, press, scene, shows, stateOf } from "./canvas-scene.js";

const AUTO = { approval: "auto" };
const WITH_FILES = "Also take back the changes to files";
const WHOLE = "Restore the whole checkpoint instead";
const lines = (...all) => `${all.join("\n")}\n`;

/** A whole turn in which the model runs one command. */
async function turn(world, question, command) {
  await world.say("main", question);
  (await world.model.next()).call("shell", { command });
  (await world.model.next()).answer("Done.");
  await checkpointed(world);
}

/** A turn ends only once its last checkpoint is taken. An edit before then would count as the turn's. */
async function checkpointed(world) {
  await becomes(() => stateOf(world, "main"), "idle");
  await world.api("GET", "/sessions/main/diff");
}

async function rewindAndEdit(page, panel, text) {
  const message = panel.locator("article.user", { hasText: text });
  await message.hover();
  await press(message, "Rewind and edit");
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel(WITH_FILES).check();
  return dialog;
}

function lists(dialog, expected) {
  const rows = (all) => all.map((row) => [row.querySelector(".path").textContent, row.dataset.action]);
  return becomes(() => dialog.getByRole("listitem").evaluateAll(rows), expected);
}

const buttonOf = (scope, name) => scope.getByRole("button", { name, exact: true });
const draftOf = (panel) => panel.getByLabel("Message").inputValue();
const filesOf = (world) => Object.fromEntries(fs.readdirSync(world.workspace).map((name) => [name, world.read(name)]));

scene("a rewind lists its files, keeps edits made by hand, and can be undone", AUTO, async (world, open) => {
  world.write("notes.txt", lines(1, 2, 3, 4, 5, 6, 7, 8, 9));
  world.write("old.txt", "old\n");
  world.write("plain.txt", "plain\n");
  await turn(world, "One", "sed -i s/1/one/ notes.txt; echo more >> plain.txt; rm old.txt");
  world.write("notes.txt", world.read("notes.txt").replace("5", "between"));
  await turn(world, "Two", "echo new > new.txt");
  world.write("notes.txt", world.read("notes.txt").replace("9", "after"));
  world.write("mine.txt", "mine\n");
  const before = filesOf(world);

  const { page, panel } = await open();
  const dialog = await rewindAndEdit(page, panel, "One");
  await lists(dialog, [
    ["new.txt", "delete"],
    ["notes.txt", "merge"],
    ["old.txt", "recreate"],
    ["plain.txt", "restore"],
  ]);
  assert.deepEqual(filesOf(world), before);
  await press(dialog, "Rewind");
  await shows(messages(panel), []);
  await becomes(() => draftOf(panel), "One");
  assert.deepEqual(filesOf(world), {
    "mine.txt": "mine\n",
    "notes.txt": lines(1, 2, 3, 4, "between", 6, 7, 8, "after"),
    "old.txt": "old\n",
    "plain.txt": "plain\n",
  });

  await press(panel, "Undo");
  await becomes(() => dialog.locator(".path").allTextContents(), ["new.txt", "notes.txt", "old.txt", "plain.txt"]);
  await press(dialog, "Undo");
  await shows(messages(panel), ["One", "Done.", "Two", "Done."]);
  assert.deepEqual(filesOf(world), before);
});

scene("a conflict changes nothing until it is forced, in an undo too", AUTO, async (world, open) => {
  world.write("notes.txt", "first\n");
  await turn(world, "Change it", "echo theirs > notes.txt; echo new > new.txt");
  world.write("notes.txt", "mine\n");
  const before = filesOf(world);
  const { page, panel } = await open();
  await panel.getByLabel("Message").fill("half a thought");
  const dialog = await rewindAndEdit(page, panel, "Change it");
  await lists(dialog, [
    ["notes.txt", "conflict"],
    ["new.txt", "delete"],
  ]);
  assert.ok(await buttonOf(dialog, "Rewind").isDisabled());
  await dialog.getByLabel(WITH_FILES).press("Enter");
  await press(dialog, "Cancel");
  assert.deepEqual([filesOf(world), await draftOf(panel)], [before, "half a thought"]);

  await rewindAndEdit(page, panel, "Change it");
  await dialog.getByLabel("lose the later edits").check();
  await press(dialog, "Force the rewind");
  await becomes(() => draftOf(panel), "half a thought\n\nChange it");
  assert.deepEqual(filesOf(world), { "notes.txt": "first\n" });

  world.write("notes.txt", "mine again\n");
  await press(panel, "Undo");
  await lists(dialog, [
    ["notes.txt", "conflict"],
    ["new.txt", "recreate"],
  ]);
  assert.ok(await buttonOf(dialog, "Undo").isDisabled());
  await dialog.getByLabel("lose the later edits").check();
  await press(dialog, "Force the undo");
  await shows(messages(panel), ["Change it", "Done."]);
  assert.deepEqual(filesOf(world), before);
});

scene("a list that has gone stale is shown again, and force is asked for again", AUTO, async (world, open) => {
  await turn(world, "Write", "echo theirs | tee a.txt > b.txt");
  world.write("a.txt", "mine\n");
  const { page, panel } = await open();
  const dialog = await rewindAndEdit(page, panel, "Write");
  await dialog.getByLabel("lose the later edits").check();
  world.write("b.txt", "mine\n");
  await press(dialog, "Force the rewind");
  await dialog.getByText("The files have changed since they were listed").waitFor();
  await lists(dialog, [
    ["a.txt", "conflict"],
    ["b.txt", "conflict"],
  ]);
  assert.ok(await buttonOf(dialog, "Rewind").isDisabled());
  assert.deepEqual(filesOf(world), { "a.txt": "mine\n", "b.txt": "mine\n" });
});

scene("a rewind that the daemon refuses leaves the draft alone, and sends nothing", AUTO, async (world, open) => {
  await turn(world, "Write", "echo theirs > a.txt");
  const { page, panel } = await open();
  await panel.getByLabel("Message").fill("half a thought");
  const dialog = await rewindAndEdit(page, panel, "Write");
  const editAtTheLastMoment = (route) => {
    world.write("a.txt", "mine\n");
    return route.continue();
  };
  await page.route("**/inputs/*", editAtTheLastMoment, { times: 1 });
  await press(dialog, "Rewind");
  await dialog.getByRole("alert").getByText("a.txt").waitFor();
  await lists(dialog, [["a.txt", "conflict"]]);
  await press(dialog, "Cancel");
  await shows(messages(panel), ["Write", "Done."]);
  assert.deepEqual([world.read("a.txt"), await draftOf(panel)], ["mine\n", "half a thought"]);
  assert.equal(await buttonOf(panel, "Undo").count(), 0);
});

scene("the whole checkpoint is a second choice, and paths stay text at phone width", AUTO, async (world, open) => {
  const hostile = `<img src=x onerror=alert(1)>\u202e${"long".repeat(30)}`;
  await turn(world, "Write", "echo theirs > theirs.txt");
  world.write(hostile, "mine\n");
  const before = filesOf(world);
  const { page, panel } = await open(PHONE);
  await panel.getByLabel("Message").fill("/rewind ");
  await press(panel, "Send");
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel(WITH_FILES).check();
  await lists(dialog, [["theirs.txt", "delete"]]);
  await dialog.getByLabel(WHOLE).check();
  await lists(dialog, [
    [hostile.replace("\u202e", "U+202E"), "delete"],
    ["theirs.txt", "delete"],
  ]);
  assert.equal(await dialog.locator("img").count(), 0);
  for (const part of [dialog, dialog.getByRole("list")])
    assert.ok(await part.evaluate((own) => own.scrollWidth <= own.clientWidth));
  await press(dialog, "Rewind");
  await shows(messages(panel), []);
  assert.deepEqual(filesOf(world), {});
  await press(panel, "Undo");
  await press(dialog, "Undo");
  await shows(messages(panel), ["Write", "Done."]);
  assert.deepEqual(filesOf(world), before);
});

scene("the files are listed only once the running turn has ended", AUTO, async (world, open) => {
  const { page, panel } = await open();
  await send(panel, "Write");
  const request = await world.model.next();
  const dialog = await rewindAndEdit(page, panel, "Write");
  await dialog.getByText("A turn is under way").waitFor();
  assert.ok(await buttonOf(dialog, "Rewind").isDisabled());
  request.call("shell", { command: "touch late.txt" });
  (await world.model.next()).answer("Done.");
  await lists(dialog, [["late.txt", "delete"]]);
});

scene("a rewind with no files is undone at once, until a turn follows", {}, async (world, open) => {
  await exchange(world, "main", "One", "First.");
  await world.api("POST", "/sessions/main/rewind", {});
  const { panel } = await open();
  await press(panel, "Undo");
  await shows(messages(panel), ["One", "First."]);
  await world.api("POST", "/sessions/main/rewind", { seq: 0 });
  await shows(messages(panel), []);
  await shows(buttonOf(panel, "Undo"), ["Undo"]);
  await exchange(world, "main", "Two", "Second.");
  await shows(messages(panel), ["Two", "Second."]);
  await shows(buttonOf(panel, "Undo"), []);
});

scene("each typed command has its own diff, even one that looks like the last", {}, async (world, open) => {
  world.write("data.bin", "\0");
  const { panel } = await open();
  await send(panel, "!printf 1 >> data.bin");
  await shows(panel.locator(".diff > summary"), ["1 file changed+0−0"]);
  await send(panel, "!printf 2 >> data.bin");
  await send(panel, "!echo typed > typed.txt");
  await shows(panel.locator(".diff > summary"), ["1 file changed+0−0", "1 file changed+0−0", "1 file changed+1−0"]);
});

scene("the journal tells of checkpoints and rewinds in words", {}, async (world, open) => {
  await world.cell("main", "open('a', 'w').close()");
  await checkpointed(world);
  for (const choice of [{ files: true }, { files: true, force: true }, { files: true, all_files: true }, {}])
    await world.api("POST", "/sessions/main/rewind", { seq: 0, ...choice });
  const { page } = await open();
  await press(page, "Journal");
  const has = async (type, gists) => {
    await page.getByLabel("Types").fill(type);
    await shows(page.locator(".event .gist"), gists);
  };
  await has("checkpoint_wanted", ["before the turn", "after the turn"]);
  await has("checkpointed", ["files saved before the turn", "files saved after the turn"]);
  await has("input_accepted", [
    "open('a', 'w').close()",
    "rewind to #0, with the session's own changes",
    "rewind to #0, with the session's own changes, forced",
    "rewind to #0, with the whole checkpoint",
    "rewind to #0",
  ]);
});
