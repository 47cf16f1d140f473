// One session's history, from its tail backwards, and the deltas that are no item yet.

/** @import { Item, Page } from "./types.js" */
import { get, messageOf } from "./api.js";
import { feed, patiently } from "./feed.js";
import { Signal } from "./signal.js";

const TAIL_ITEMS = 40;
const EARLIER_ITEMS = 100;
const MOST_ITEMS = 400;
const MOST_OUTPUT = 64_000;

/** Kept for every session, so that a panel that opens in mid-reply has the reply's start. */
class Deltas {
  text = "";
  reasoning = "";
  /** @type {Map<number, string>} */
  outputs = new Map();
}

/** @type {Map<string, Deltas>} */
const deltas = new Map();
/** The id of a session that has more to show. @type {Signal<string>} */
export const stirred = new Signal();

/** @param {string} id */
export const deltasOf = (id) => deltas.get(id) ?? new Deltas();

/** A reply starts again after a break, but a call runs on, so its output stays, with the break marked. @param {boolean} isFresh */
function breakDeltas(isFresh) {
  for (const [id, own] of [...deltas]) {
    [own.text, own.reasoning] = ["", ""];
    for (const [call, output] of own.outputs) own.outputs.set(call, output.replace(/\n?(…\n)?$/, "\n…\n"));
    if (isFresh || !own.outputs.size) deltas.delete(id);
    stirred.tell(id);
  }
}

feed.ready.on(breakDeltas);
feed.event.on(({ name, data }) => {
  const id = data.session ?? data.id;
  if (!id) return name === "discard" ? breakDeltas(false) : undefined;
  const own = deltasOf(id);
  if (name === "text" || name === "reasoning") own[name] += data.text;
  else if (name === "output")
    own.outputs.set(data.call, ((own.outputs.get(data.call) ?? "") + data.text).slice(-MOST_OUTPUT));
  else if (name === "session" && data.state !== "idle") return;
  else {
    [own.text, own.reasoning] = ["", ""];
    if (name === "item") own.outputs.delete(data.call);
    else own.outputs.clear();
  }
  if (own.text || own.reasoning || own.outputs.size) deltas.set(id, own);
  else deltas.delete(id);
  stirred.tell(id);
});

export class Conversation {
  /** @type {Item[]} */
  items = [];
  /** The cursor of earlier items. @type {string | null} */
  earlier = null;
  isLoaded = false;
  error = "";
  /** @type {Signal} */
  changed = new Signal();
  #loads = 0;
  #isPaging = false;

  /** @param {string} id @param {AbortSignal} until */
  constructor(id, until) {
    this.id = id;
    feed.event.on(({ name, data }) => name === "item" && data.session === id && this.#add(data), until);
    feed.ready.on((isFresh) => isFresh && this.load(), until);
    stirred.on((stirredId) => stirredId === id && this.changed.tell(), until);
    this.load();
  }

  /** @param {Item} item */
  #add(item) {
    if (item.seq > (this.items.at(-1)?.seq ?? 0)) this.items.push(item);
  }

  async load() {
    const load = ++this.#loads;
    [this.items, this.isLoaded, this.error] = [[], false, ""];
    const page = await this.#page("end", TAIL_ITEMS);
    if (page && load === this.#loads) {
      const overtaking = this.items;
      [this.items, this.earlier, this.isLoaded] = [page.items, page.next, true];
      for (const item of overtaking) this.#add(item);
    }
    this.changed.tell();
  }

  async loadEarlier() {
    const before = this.earlier;
    if (before === null || this.#isPaging) return;
    this.#isPaging = true;
    const page = await this.#page(before, EARLIER_ITEMS);
    this.#isPaging = false;
    if (page && this.isLoaded && before === this.earlier) {
      [this.items, this.earlier, this.error] = [[...page.items, ...this.items], page.next, ""];
    }
    this.changed.tell();
  }

  /** Lets go of the oldest items of a long watch. Scrolling up brings them back. */
  trim() {
    if (!this.isLoaded || this.items.length <= MOST_ITEMS) return;
    this.items = this.items.slice(-MOST_ITEMS / 2);
    this.earlier = String(this.items[0].seq);
  }

  /** @param {string} before @param {number} limit @returns {Promise<Page<Item> | null>} */
  #page(before, limit) {
    return patiently(() => get(`/sessions/${this.id}/history`, { before, limit })).catch((error) => {
      this.error = messageOf(error);
      return null;
    });
  }
}
