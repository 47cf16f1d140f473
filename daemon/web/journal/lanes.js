// The timeline: a lane for each stream. It is spaced by order, since by time one idle night would flatten the rest.

/** @import { Entry, Start } from "../state/types.js" */
import { sessions, titleOf } from "../state/sessions.js";
import { fill, h, icon, svg } from "../ui/dom.js";
import { clock, dated } from "../ui/text.js";
import { restartsAmong, toneOf } from "./gist.js";

const TONES = ["user", "model", "tool", "fault", "other"];

/** @param {string} stream */
function labelOf(stream) {
  const [kind, id] = stream.split("/");
  const session = sessions.get(id);
  // A fork has its source's title.
  if (kind === "session")
    return [
      icon(session?.fork ? "fork" : session?.parent ? "agent" : "board"),
      h("span", "clipped", session?.fork ? `${id} · ${titleOf(id)}` : titleOf(id)),
    ];
  return [
    icon(kind === "kernel" ? "code" : "plug"),
    h("span", "clipped mono", kind === "mcp" ? id.replace(/-[0-9a-f]+$/, "") : stream),
  ];
}

export class Lanes {
  #lanes = h("div", "lanes");
  #axis = h("div", "axis");
  #cursor = h("i", "cursor");
  #marks = h("div", "marks");
  element = h(
    "div",
    { class: "timeline", role: "group", "aria-label": "Timeline" },
    this.#lanes,
    this.#marks,
    this.#axis,
  );
  /** @type {Entry[]} */
  #entries = [];

  /** @param {(entry: Entry) => void} choose @param {(stream: string) => void} narrow */
  constructor(choose, narrow) {
    this.choose = choose;
    this.narrow = narrow;
  }

  /** @param {Entry[]} entries @param {Start[]} starts */
  draw(entries, starts) {
    this.#entries = entries;
    this.element.hidden = entries.length === 0;
    /** @type {Map<string, number[]>} */
    const streams = new Map();
    for (const [index, { stream }] of entries.entries())
      (streams.get(stream) ?? streams.set(stream, []).get(stream))?.push(index);
    fill(this.#lanes, ...[...streams].map(([stream, indexes]) => this.#lane(stream, indexes)));
    const marks = restartsAmong(entries, starts).map(({ start, index }) => {
      const mark = h(
        "i",
        { class: `restart-mark ${start.follows_crash ? "crash" : ""}` },
        h("span", { title: dated(start.time) }, icon("restart"), start.follows_crash ? "crash" : "restart"),
      );
      mark.style.left = `${(100 * index) / entries.length}%`;
      return mark;
    });
    fill(this.#marks, ...marks, this.#cursor);
    const times = [0, 0.25, 0.5, 0.75, 1]
      .map((part) => entries[Math.round(part * (entries.length - 1))])
      .filter(Boolean);
    fill(
      this.#axis,
      h("div", "legend", ...TONES.slice(0, 4).map((tone) => h("span", { "data-tone": tone }, tone))),
      h("div", "times", ...times.map(({ time }) => h("time", {}, clock(time)))),
    );
  }

  /** @param {Entry | null} entry */
  point(entry) {
    const index = this.#entries.findIndex((own) => own.position === entry?.position);
    this.#cursor.hidden = index < 0;
    this.#cursor.style.left = `${(100 * (index + 0.5)) / this.#entries.length}%`;
  }

  /** @param {string} stream @param {number[]} indexes */
  #lane(stream, indexes) {
    const entries = this.#entries;
    const ticks = (/** @type {string} */ tone) =>
      indexes
        .filter((index) => toneOf(entries[index]) === tone)
        .map((index) => `M${index + 0.5} ${tone === "other" ? "9v4" : "6v10"}`);
    const onclick = (/** @type {MouseEvent} */ { clientX }) => {
      const { left, width } = track.getBoundingClientRect();
      const at = ((clientX - left) / width) * entries.length - 0.5;
      this.choose(
        entries[indexes.reduce((best, index) => (Math.abs(index - at) < Math.abs(best - at) ? index : best))],
      );
    };
    const track = svg(
      "svg",
      {
        class: "track",
        viewBox: `0 0 ${entries.length} 22`,
        preserveAspectRatio: "none",
        "aria-hidden": "true",
        onclick,
      },
      svg("path", { class: "span", d: `M${indexes[0] + 0.5} 11H${(indexes.at(-1) ?? 0) + 0.5}` }),
      ...TONES.toReversed().map((tone) => svg("path", { "data-tone": tone, d: ticks(tone).join("") })),
    );
    // The filter above does the same by keyboard.
    const label = h(
      "button",
      { type: "button", tabindex: -1, title: `Only ${stream}`, onclick: () => this.narrow(stream) },
      ...labelOf(stream),
    );
    return h("div", { class: "lane", "data-stream": stream }, label, track);
  }
}
