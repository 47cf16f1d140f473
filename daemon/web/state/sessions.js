// The sessions that the page knows: the newest, those on the board, and any that the feed names.

/** @import { Page, Session } from "./types.js" */
import { get, isMissing } from "./api.js";
import { feed, patiently } from "./feed.js";
import { keep } from "./local.js";
import { Signal } from "./signal.js";

const FIRST_PAGE = 100;
const LATER_PAGE = 1000;

/** @type {Map<string, Session>} */
export const sessions = new Map();
/** The id of one that came, changed or went. @type {Signal<string>} */
export const sessionChanged = new Signal();

/** An answer may be older than an event that overtook it, so each id has the count of its last event. @type {Map<string, number>} */
const heardAt = new Map();
let events = 0;
/** @type {string | null} */
let cursor = null;
/** @type {Promise<void> | null} */
let paging = null;

feed.event.on(({ name, data }) => {
  if (name !== "session" && name !== "removed") return;
  heardAt.set(data.id ?? data.session, ++events);
  if (name === "session") return set(data.id, data);
  keep(`draft.${data.session}`, null);
  set(data.session, null);
});

/** @param {string} id @param {Session | null} session */
function set(id, session, askedAt = events) {
  if ((heardAt.get(id) ?? 0) > askedAt) return;
  if (session) sessions.set(id, session);
  else sessions.delete(id);
  sessionChanged.tell(id);
}

/** @param {string | null} after @param {number} limit */
async function loadPage(after, limit) {
  const askedAt = events;
  /** @type {Page<Session>} */
  const page = await patiently(() => get("/sessions", { after, limit }));
  cursor = page.next;
  for (const session of page.items) set(session.id, session, askedAt);
  return page.items.map((session) => session.id);
}

/** Starts afresh, with the first page and whichever of `needed` exist. Gives the page's ids. @param {string[]} needed */
export async function loadSessions(needed) {
  const askedAt = events;
  const newest = await loadPage(null, FIRST_PAGE);
  const kept = new Set([...newest, ...needed]);
  for (const id of [...sessions.keys()]) if (!kept.has(id)) set(id, null, askedAt);
  await Promise.all([...kept].slice(newest.length).map((id) => loadSession(id).catch(() => {})));
  return newest;
}

/** @param {string} id */
export async function loadSession(id) {
  const askedAt = events;
  try {
    set(id, await patiently(() => get(`/sessions/${encodeURIComponent(id)}`)), askedAt);
  } catch (error) {
    if (!isMissing(error)) throw error;
    set(id, null, askedAt);
  }
  return sessions.get(id);
}

export const hasOlderSessions = () => cursor !== null;

export function loadOlderSessions() {
  paging ??= loadPage(cursor, LATER_PAGE)
    .then(() => {})
    .finally(() => {
      paging = null;
    });
  return paging;
}

/** @param {string} id */
export const titleOf = (id) => sessions.get(id)?.title || id;

/** With no message yet, an id that someone chose says more than "New session". @param {Session} session */
export const headingOf = ({ title, id }) => title || (/^[0-9a-f]{8,}$/.test(id) ? "New session" : id);

/** @param {Session} session */
export const sourceOf = (session) => session.parent ?? session.fork?.session;

/** @param {Session} session */
export const needsUser = (session) => session.state === "awaiting_approval" || session.state === "paused";

export const STATE_NAMES = { idle: "Idle", running: "Working", awaiting_approval: "Needs you", paused: "Paused" };
