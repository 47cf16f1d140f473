// The one event stream of the page. It resumes from its last position, for as long as the page is open.

import { ApiError, request, unauthorized } from "./api.js";
import { pause, Signal } from "./signal.js";

const MOST_DELAY_MS = 2000;
/** The daemon sends a comment every 15 s. */
const SILENCE_MS = 45_000;

export const feed = {
  /** @type {"connecting" | "live" | "down" | "signed_out"} */
  state: "connecting",
  /** @type {number | null} */
  position: null,
  /** @type {Signal} */
  changed: new Signal(),
  /** With true, nothing from before is coming, so all must be loaded again. @type {Signal<boolean>} */
  ready: new Signal(),
  /** @type {Signal<{name: string, data: any}>} */
  event: new Signal(),
};

export async function follow() {
  for (let failures = 0; ; failures++) {
    const stop = new AbortController();
    const error = await listen(stop).catch((error) => error);
    stop.abort();
    if (feed.state === "live") failures = 0;
    const isSignedOut = error instanceof ApiError && error.status === 401;
    become(isSignedOut ? "signed_out" : "down");
    await pause(isSignedOut ? MOST_DELAY_MS : Math.min(100 * 1.5 ** failures, MOST_DELAY_MS));
  }
}

/** @param {typeof feed.state} state */
function become(state) {
  if (feed.state === state) return;
  feed.state = state;
  feed.changed.tell();
}

/** @param {AbortController} stop */
async function listen(stop) {
  const path = feed.position === null ? "/events" : `/events?after=${feed.position}`;
  const { body } = await request("GET", path, undefined, { signal: stop.signal, cache: "no-store" });
  // An open stream outlives its key. Connecting again shows whether this browser is still signed in.
  unauthorized.on(() => stop.abort(), stop.signal);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const watchdog = setTimeout(() => stop.abort(), SILENCE_MS);
    const { value, done } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop() ?? "";
    for (const block of blocks) {
      // A fault in one listener must not end the stream, which would only replay the event.
      try {
        take(block);
      } catch (error) {
        reportError(error);
      }
    }
  }
}

/** @param {string} block */
function take(block) {
  const lines = block.split("\n");
  const field = (/** @type {string} */ name) =>
    lines
      .find((line) => line.startsWith(name))
      ?.slice(name.length)
      .trim();
  const name = field("event:");
  if (!name) return;
  const data = JSON.parse(field("data:") ?? "{}");
  if (name === "position") feed.position = data.position;
  if (name !== "ready") return feed.event.tell({ name, data });
  become("live");
  feed.ready.tell(data.is_fresh);
}

/** For a request that found no daemon: the next connection, or a little later if the stream never broke. */
export function nextChance() {
  const done = new AbortController();
  return new Promise((resolve) => {
    feed.ready.on(resolve, done.signal);
    if (feed.state === "live") setTimeout(resolve, 1000);
  }).finally(() => done.abort());
}

/** Repeats a request until the daemon answers it. @template T @param {() => Promise<T>} ask @returns {Promise<T>} */
export async function patiently(ask) {
  for (;;) {
    try {
      return await ask();
    } catch (error) {
      if (!(error instanceof ApiError && [0, 401, 429, 503].includes(error.status))) throw error;
      await nextChance();
    }
  }
}
