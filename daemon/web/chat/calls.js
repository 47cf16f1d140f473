// A call with its output: a cell, a command, an edit, or any other tool.

/** @import { Item } from "../state/types.js" */
import { button, fill, h, icon, setText } from "../ui/dom.js";
import { code } from "../ui/rendered.js";
import { counted, duration, oneLine, parsed, plain } from "../ui/text.js";
import { imagesOf } from "./images.js";

const SHOWN_LINES = 12;
const SHOWN_CHARACTERS = 4000;
/** @type {Map<string | undefined, "code" | "shell" | "file">} */
const TOOL_ICONS = new Map([
  ["python", "code"],
  ["shell", "shell"],
  ["text_editor", "file"],
]);

/** @param {string} sign @param {unknown} text */
const signed = (sign, text) =>
  typeof text === "string" && text ? `${text.replace(/\n$/, "").replace(/^/gm, sign)}\n` : "";

/** What the one line of its heading cannot show. @param {Item} item */
function sourceOf({ tool, text, arguments: written }) {
  const given = parsed(written);
  if (tool === "python") return code(text, "python");
  if (tool === "shell") return text.length > 44 || text.includes("\n") ? code(text, "bash") : null;
  if (tool !== "text_editor")
    return text.length > 44 ? code(given ? JSON.stringify(given, null, 2) : text, "json") : null;
  const patch = signed("-", given?.old_str) + signed("+", given?.new_str ?? given?.file_text);
  return patch ? code(patch, "diff") : null;
}

/** Long output shows its end, where the verdict usually is. @param {string} text */
function outputView(text) {
  const lines = text.split("\n");
  const tail = lines.slice(-SHOWN_LINES).join("\n").slice(-SHOWN_CHARACTERS);
  const output = h("pre", "output", tail);
  if (tail === text) return [output];
  const label = `Show all ${counted(lines.length, "line")}`;
  const toggle = button(
    label,
    () => {
      const isWhole = output.classList.toggle("whole");
      [output.textContent, toggle.textContent] = isWhole ? [text, "Show less"] : [tail, label];
    },
    "unfold",
  );
  return [toggle, output];
}

export class CallView {
  #state = h("span", "call-state");
  #live = h("pre", "output");
  #result = h("div", "result", this.#live);
  #isFinished = false;

  /** @param {Item} item The call, or its result if the call is on an earlier page. */
  constructor(item) {
    this.item = item;
    const source = item.kind === "tool_call" ? sourceOf(item) : null;
    const gist = item.kind === "tool_call" ? oneLine(item.text.trim().split("\n")[0]) : "";
    const repeats = source && item.tool !== "text_editor";
    const heading = h(
      "summary",
      {},
      icon(TOOL_ICONS.get(item.tool) ?? "plug"),
      h("b", {}, item.tool === "text_editor" ? "editor" : (item.tool ?? "result")),
      item.input && h("span", "tag", "you"),
      h("span", `gist clipped ${repeats ? "repeated" : ""}`, gist),
      this.#state,
    );
    const isReading = item.tool === "skill" || (item.tool === "text_editor" && !source);
    this.element = h(
      "details",
      { class: "item call", "data-seq": item.seq, open: !isReading },
      heading,
      source,
      this.#result,
    );
  }

  /** @param {"running" | "held" | "unfinished"} state @param {string} output */
  progress(state, output) {
    this.element.dataset.state = state;
    setText(this.#state, { running: "running", held: "waits for you", unfinished: "no result" }[state]);
    setText(
      this.#live,
      plain(output.slice(-4 * SHOWN_CHARACTERS))
        .trimEnd()
        .split("\n")
        .slice(-SHOWN_LINES)
        .join("\n"),
    );
  }

  /** @param {Item} result */
  finish(result) {
    if (this.#isFinished) return;
    this.#isFinished = true;
    const whole = plain(result.text).trimEnd();
    const exit = this.item.tool === "shell" ? whole.match(/\n?\[exit code (\d+)\]$/) : null;
    const text = whole.slice(0, exit?.index) || (exit ? "" : (result.error ?? ""));
    const failure = exit && exit[1] !== "0" ? `exit ${exit[1]}` : result.error && "failed";
    const time = result === this.item ? "" : duration(Date.parse(result.time) - Date.parse(this.item.time));
    this.element.dataset.state = failure ? "failed" : "done";
    this.element.open ||= Boolean(failure || result.images?.length);
    this.#state.textContent = [failure, time].filter(Boolean).join(" · ");
    // An edit's result is its patch with the lines around it, which says more than its arguments did.
    const hunks = this.item.tool === "text_editor" && text.match(/^--- .*\n\+\+\+ .*\n(@@[\s\S]*)/)?.[1];
    if (hunks) this.element.querySelector(".patch")?.remove();
    fill(this.#result, ...(hunks ? [code(hunks, "diff")] : outputView(text)), imagesOf(result, "Image from the call"));
  }
}
