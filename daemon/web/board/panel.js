// One session on the board: a chat while it can be read, and otherwise a card with its last words.

/** @import { Board } from "./board.js" */
/** @import { Item } from "../state/types.js" */
import { deleteSession, fork } from "../chat/actions.js";
import { Chat } from "../chat/chat.js";
import { submit } from "../chat/commands.js";
import { rewind } from "../chat/rewind.js";
import { get } from "../state/api.js";
import { deltasOf } from "../state/conversation.js";
import { layout, saveLayout } from "../state/layout.js";
import { go, summoned } from "../state/route.js";
import { headingOf, STATE_NAMES, sessions, sourceOf, titleOf } from "../state/sessions.js";
import { copy, menu } from "../ui/dialogs.js";
import { h, icon, iconButton, setText, within } from "../ui/dom.js";
import { folderName, oneLine, plain } from "../ui/text.js";

const [LEAST_WIDTH, LEAST_HEIGHT, KEY_STEP, GIST] = [340, 320, 40, 220];
/** @type {Record<string, [number, number] | undefined>} */
export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class Panel {
  /** @type {Chat | null} */
  chat = null;
  /** Undefined until it has been asked for. @type {Item | null | undefined} */
  lastItem;
  #created = "";
  #title = h("h2", "clipped");
  #where = h("span", "clipped");
  #origin = h("span", "clipped");
  #state = h("span", "state");
  #gist = h("p", "gist");

  /** @param {string} id @param {Board} board */
  constructor(id, board) {
    this.id = id;
    this.board = board;
    const more = iconButton("more", "More", () => this.#offer(more));
    more.ariaHasPopup = "menu";
    const toSource = () => summoned.tell({ id: this.#source ?? id });
    this.originLink = h(
      "button",
      { type: "button", class: "origin", onclick: toSource },
      icon(sessions.get(id)?.parent ? "agent" : "fork"),
      this.#origin,
    );
    const header = h(
      "header",
      { ondblclick: (event) => within(event, "button") || board.toggleFull(id) },
      h("i", "lamp"),
      h("div", "naming", this.#title, h("small", {}, this.#state, this.#where, this.originLink)),
      iconButton("journal", "Inspect the journal", () => go({ view: "journal", session: id })),
      iconButton("grow", "Full size", () => board.toggleFull(id), "grow"),
      iconButton("shrink", "Back to the board", () => board.toggleFull(id), "shrink"),
      more,
    );
    const grip = iconButton("grip", "Resize with the arrow keys", () => {}, "grip");
    this.element = h("section", { class: "panel", "data-session": id, tabindex: 0 }, header, this.#gist, grip);
    this.#drags(this.element, (event) => !within(event, "button, .chat"), "x", "y");
    this.#drags(grip, () => true, "w", "h");
    this.element.addEventListener("keydown", (event) => {
      const arrow = ARROWS[event.key];
      if (!arrow || !(event.target === grip || (event.target === this.element && event.shiftKey))) return;
      event.preventDefault();
      const [across, down] =
        event.target === grip ? /** @type {const} */ (["w", "h"]) : /** @type {const} */ (["x", "y"]);
      this.#reshape({ [across]: this.box[across] + arrow[0] * KEY_STEP, [down]: this.box[down] + arrow[1] * KEY_STEP });
    });
  }

  get box() {
    return layout.panels.get(this.id) ?? { x: 0, y: 0, w: LEAST_WIDTH, h: LEAST_HEIGHT };
  }

  get #source() {
    const session = sessions.get(this.id);
    return session && sourceOf(session);
  }

  /** @param {Record<string, number>} change */
  #reshape(change) {
    const box = { ...this.box, ...change, isPinned: true };
    layout.panels.set(this.id, { ...box, w: Math.max(LEAST_WIDTH, box.w), h: Math.max(LEAST_HEIGHT, box.h) });
    saveLayout(this.id);
    this.board.redraw();
  }

  /** @param {HTMLElement} handle @param {(event: Event) => boolean} takes @param {"x" | "w"} across @param {"y" | "h"} down */
  #drags(handle, takes, across, down) {
    handle.addEventListener("pointerdown", (start) => {
      if (start.button !== 0 || this.board.single || !takes(start)) return;
      const [from, { zoom }, end] = [this.box, this.board.camera.view, new AbortController()];
      let hasMoved = false;
      const move = (/** @type {PointerEvent} */ { clientX, clientY }) => {
        const [dx, dy] = [clientX - start.clientX, clientY - start.clientY];
        hasMoved ||= Math.hypot(dx, dy) > 4;
        if (hasMoved)
          this.#reshape({ [across]: Math.round(from[across] + dx / zoom), [down]: Math.round(from[down] + dy / zoom) });
      };
      const release = (/** @type {Event} */ { type }) => {
        end.abort();
        if (type === "pointerup" && !hasMoved && !this.chat) summoned.tell({ id: this.id });
      };
      addEventListener("pointermove", move, { signal: end.signal });
      for (const name of ["pointerup", "pointercancel"]) addEventListener(name, release, { signal: end.signal });
    });
  }

  /** @param {HTMLElement} anchor */
  #offer(anchor) {
    const { id } = this;
    menu(anchor, [
      ["Fork", () => fork(id)],
      ["Rewind the last turn…", () => rewind(id)],
      ["Compact the context", () => submit(id, "/compact", [])],
      ["Copy the id", () => copy(id)],
      ["Take off the board", () => this.board.close(id)],
      ["Delete…", () => deleteSession(id), "problem"],
    ]);
  }

  /** @param {boolean} isOpen */
  setOpen(isOpen) {
    if (isOpen === Boolean(this.chat)) return;
    this.chat?.close();
    this.chat = isOpen ? new Chat(this.id) : null;
    if (this.chat) this.#gist.after(this.chat.element);
  }

  /** @param {boolean} isSeen */
  draw(isSeen) {
    const [session, { x, y, w, h: height }, source] = [sessions.get(this.id), this.box, this.#source];
    if (!session) return;
    // An id can be deleted and used again between two events.
    if (this.#created && this.#created !== session.created) {
      this.setOpen(false);
      this.lastItem = undefined;
      this.board.redraw();
    }
    this.#created = session.created;
    Object.assign(this.element.style, { left: `${x}px`, top: `${y}px`, width: `${w}px`, height: `${height}px` });
    this.element.classList.toggle("card", !this.chat);
    if (this.element.dataset.state !== session.state) this.element.dataset.state = session.state;
    const title = headingOf(session);
    if (this.element.ariaLabel !== title)
      [this.element.ariaLabel, this.#title.textContent, this.#title.title] = [title, title, title];
    setText(this.#state, STATE_NAMES[session.state] + (session.queued ? `, ${session.queued} queued` : ""));
    setText(this.#where, folderName(session.workspace));
    this.#where.title = session.workspace;
    this.originLink.hidden = !source;
    if (source)
      setText(
        this.#origin,
        session.fork ? `fork of ${source} at #${session.fork.seq}` : `subagent of ${titleOf(source)}`,
      );
    if (isSeen && !this.chat) this.#drawGist();
  }

  #drawGist() {
    if (this.lastItem === undefined) {
      this.lastItem = null;
      const show = (/** @type {{items: Item[]}} */ { items }) => {
        this.lastItem ??= items[0] ?? null;
        this.board.redraw();
      };
      get(`/sessions/${this.id}/history`, { before: "end", limit: 1 }).then(show, () => {});
    }
    const { text, reasoning, outputs } = deltasOf(this.id);
    const live = (text || [...outputs.values()].at(-1) || reasoning).slice(-GIST / 2);
    setText(
      this.#gist,
      oneLine(plain(live || (this.lastItem?.text.slice(0, GIST) ?? "")).replace(/\*\*|`/g, ""), GIST),
    );
  }
}
