// Making, branching and ending sessions.

/** @import { Item } from "../state/types.js" */
import { call, get } from "../state/api.js";
import { keep, newId, recall } from "../state/local.js";
import { summoned } from "../state/route.js";
import { loadSession, sessions, titleOf } from "../state/sessions.js";
import { formDialog } from "../ui/dialogs.js";
import { field, h } from "../ui/dom.js";
import { offerDraft } from "./draft.js";

export function newSession() {
  const id = newId();
  const known = [...new Set([...sessions.values()].map((session) => session.workspace))].slice(0, 50);
  const folder = h("input", {
    class: "mono",
    required: true,
    list: "workspaces",
    spellcheck: "false",
    placeholder: "/path/to/project",
  });
  folder.value = recall("workspace") ?? known[0] ?? "";
  const submit = async () => {
    await call("PUT", `/sessions/${id}`, { workspace: folder.value.trim() });
    keep("workspace", folder.value.trim());
    await loadSession(id);
    return () => summoned.tell({ id, writes: true });
  };
  formDialog(
    { title: "New session", action: "Create", submit },
    field("Workspace", folder),
    h("p", "hint", "The folder that the agent works in, as an absolute path."),
    h("datalist", { id: "workspaces" }, ...known.map((value) => h("option", { value }))),
  );
}

/** @param {string} id */
export function deleteSession(id) {
  formDialog(
    {
      title: "Delete this session?",
      action: "Delete",
      isDangerous: true,
      submit: () => call("DELETE", `/sessions/${id}`),
    },
    h("p", "quoted", titleOf(id)),
    h("p", "hint", "Its kernel ends, and its subagents are deleted with it. The workspace's files stay."),
  );
}

/** @param {string} session @param {number} [seq] By default, its last item. */
export async function fork(session, seq, draft = "") {
  const id = newId();
  await call("PUT", `/sessions/${id}`, { fork: { session, seq } });
  if (draft) offerDraft(id, draft);
  await loadSession(id);
  summoned.tell({ id, writes: true });
}

/** A branch at the user's own message starts before it, with its text to edit. @param {string} session @param {Item} item */
export async function pointOf(session, item) {
  if (item.kind !== "user") return { seq: item.seq, draft: "" };
  const { items } = await get(`/sessions/${session}/history`, { before: item.seq, limit: 1 });
  return { seq: items[0]?.seq ?? 0, draft: item.text };
}

/** @param {string} session @param {Item} item */
export async function forkAt(session, item) {
  const { seq, draft } = await pointOf(session, item);
  await fork(session, seq, draft);
}

/** @param {string} session @param {string} [input] By default, whichever turn runs. */
export const interrupt = (session, input) => call("POST", `/sessions/${session}/interrupt`, { input });
