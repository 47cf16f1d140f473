// The chosen event in three ways: its data, the request before it, and its session at that moment.

/** @import { Entry, Past } from "../state/types.js" */
import { loadSession, sessions } from "../state/sessions.js";
import { oneAtATime } from "../state/signal.js";
import { copy } from "../ui/dialogs.js";
import { arrange, button, h } from "../ui/dom.js";
import { code } from "../ui/rendered.js";
import { dated } from "../ui/text.js";
import { PastView } from "./past.js";
import { requestView } from "./request.js";

const TABS = ["Event", "Request", "Session"];

/** @param {Entry} entry */
function eventView(entry) {
  const facts = `${entry.stream} #${entry.seq} · position ${entry.position} · ${dated(entry.time)}`;
  const bar = h(
    "div",
    "pane-bar",
    h("div", "naming", h("b", "mono", entry.type), h("small", {}, facts)),
    button("Copy", () => copy(JSON.stringify(entry))),
  );
  return h(
    "div",
    "event-data",
    bar,
    h("div", { class: "pane", tabindex: 0 }, code(JSON.stringify(entry.data ?? null, null, 2), "json")),
  );
}

export class Detail {
  #tab = TABS[0];
  /** @type {Entry | null} */
  #entry = null;
  /** The event of a session's stream that the other two tabs are about. With no `seq`, its last. @type {{id: string, seq?: number} | null} */
  #point = null;
  /** Where the slider has been put since. @type {Past | null} */
  #slid = null;
  /** @type {PastView | null} */
  #past = null;
  #body = h("div", { class: "tab-body", role: "tabpanel" });
  #tabs = TABS.map((name) => h("button", { type: "button", role: "tab", onclick: () => this.open(name) }, name));

  /** @param {(stream: string, seq: number) => void} onSlide */
  constructor(onSlide) {
    this.onSlide = onSlide;
    const onkeydown = (/** @type {KeyboardEvent} */ { key }) => {
      const step = { ArrowLeft: TABS.length - 1, ArrowRight: 1 }[key];
      if (!step) return;
      const index = (TABS.indexOf(this.#tab) + step) % TABS.length;
      this.open(TABS[index]);
      this.#tabs[index].focus();
    };
    this.element = h(
      "section",
      { class: "detail", "aria-label": "Detail" },
      h("div", { class: "tabs", role: "tablist", onkeydown }, ...this.#tabs),
      this.#body,
    );
    this.open(TABS[0]);
  }

  /** @param {string} name */
  open(name) {
    this.#tab = name;
    this.#body.ariaLabel = name;
    for (const [index, tab] of this.#tabs.entries())
      Object.assign(tab, { ariaSelected: String(TABS[index] === name), tabIndex: TABS[index] === name ? 0 : -1 });
    this.#draw();
  }

  /** @param {Entry | null} entry @param {{id: string, seq?: number} | null} point */
  show(entry, point) {
    [this.#entry, this.#point, this.#slid] = [entry, point, null];
    this.#draw();
  }

  /** The list has followed the slider. @param {Entry} entry */
  follow(entry) {
    this.#entry = entry;
  }

  #draw = oneAtATime(async () => arrange(this.#body, [await this.#view()]));

  async #view() {
    const [entry, point, slid] = [this.#entry, this.#point, this.#slid];
    const hint = (/** @type {string} */ text) => h("p", "hint pad", text);
    if (this.#tab === "Event") return entry ? eventView(entry) : hint("Choose an event to see its data.");
    if (!point) return hint("Choose an event of a session.");
    if (this.#tab === "Request") {
      const event = slid ? slid.request : { stream: `session/${point.id}`, seq: point.seq ?? Number.MAX_SAFE_INTEGER };
      return event ? requestView(event) : hint("The model had been sent nothing yet.");
    }
    const session = sessions.get(point.id) ?? (await loadSession(point.id).catch(() => null));
    if (!session) return hint("That session is deleted.");
    const offset = session.fork?.seq ?? 0;
    const onMove = (/** @type {Past} */ past) => {
      this.#slid = past;
      this.onSlide(`session/${point.id}`, past.seq - offset);
    };
    if (this.#past?.id !== point.id) this.#past = new PastView(point.id, onMove);
    if (!slid) this.#past.moveTo(point.seq === undefined ? undefined : point.seq + offset);
    return this.#past.element;
  }
}
