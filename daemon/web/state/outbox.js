// Inputs on their way. Each is stored before it is sent, under the id that makes sending it again harmless.

import { call, get, isMissing, isPassing, messageOf } from "./api.js";
import { feed } from "./feed.js";
import { forgetImage, keep, newId, recall, recallAll, recallImage } from "./local.js";
import { sessionChanged } from "./sessions.js";
import { oneAtATime, Signal } from "./signal.js";

/**
 * @typedef {object} Letter
 * @property {string} id
 * @property {string} session
 * @property {number} order
 * @property {string} typed
 * @property {string[]} images
 * @property {Record<string, unknown>} body
 * @property {"unsent" | "accepted" | "refused"} state
 * @property {string} [error]
 */

const RETRY_MS = 2000;

/** @type {Signal} */
export const outboxChanged = new Signal();
/** @type {Letter[]} */
let letters = [];

/** @param {string} session */
export const lettersOf = (session) => letters.filter((letter) => letter.session === session);

function reread() {
  letters = recallAll("outbox.").sort((a, b) => a.order - b.order);
  outboxChanged.tell();
}

/** @param {string} session @param {Record<string, unknown>} body @param {string} typed @param {string[]} [images] */
export function post(session, body, typed, images = []) {
  const order = Math.max(Date.now(), (letters.at(-1)?.order ?? 0) + 1);
  const letter = { id: newId(), session, order, typed, images, body, state: "unsent" };
  if (!keep(`outbox.${letter.id}`, letter)) throw new Error("The browser has no room to keep this until it is sent.");
  reread();
  deliver();
}

/** @param {Letter} letter */
export function drop(letter, keepsImages = false) {
  keep(`outbox.${letter.id}`, null);
  if (!keepsImages) letter.images.forEach(forgetImage);
  reread();
}

/** Its item, or another tab, may have removed it meanwhile. @param {Letter} letter @param {Partial<Letter>} change */
function amend(letter, change) {
  if (recall(`outbox.${letter.id}`)) keep(`outbox.${letter.id}`, { ...letter, ...change });
  reread();
}

/** @param {string} id @returns {Promise<string>} */
async function encoded(id) {
  const image = await recallImage(id);
  if (!image) throw new Error("The browser no longer has this image.");
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(image);
  });
}

/** @param {Letter} letter */
async function advance(letter) {
  const path = `/sessions/${letter.session}/inputs/${letter.id}`;
  const isNew = letter.state === "unsent";
  const images = isNew && letter.images.length ? await Promise.all(letter.images.map(encoded)) : undefined;
  const { turn } = await (isNew ? call("PUT", path, { ...letter.body, images }) : get(path));
  if (turn.state !== "queued") drop(letter);
  else if (isNew) amend(letter, { state: "accepted", error: undefined });
}

const deliver = oneAtATime(async () => {
  /** A session's letters go in order, so one that must wait holds back the rest. */
  const held = new Set();
  for (const letter of letters) {
    if (feed.state !== "live") return;
    if (letter.state === "refused" || held.has(letter.session) || !recall(`outbox.${letter.id}`)) continue;
    try {
      await advance(letter);
    } catch (error) {
      if (isPassing(error)) held.add(letter.session);
      if (letter.state === "unsent")
        amend(letter, { state: isPassing(error) ? "unsent" : "refused", error: messageOf(error) });
      else if (isMissing(error)) drop(letter);
    }
  }
  clearTimeout(retry);
  if (held.size) retry = setTimeout(deliver, RETRY_MS);
});
let retry = 0;

reread();
addEventListener("storage", (event) => event.key?.includes("outbox.") && reread());
feed.ready.on(() => void deliver());
sessionChanged.on((id) => lettersOf(id).length && deliver());
feed.event.on(({ name, data }) => {
  const isOver = (/** @type {Letter} */ letter) => name === "removed" || (name === "item" && letter.id === data.input);
  for (const letter of lettersOf(data.session).filter(isOver)) drop(letter);
});
