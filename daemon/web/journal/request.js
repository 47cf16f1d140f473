// The request that the model was sent: readable in any of the three protocols, or byte for byte.

import { isMissing, messageOf, request } from "../state/api.js";
import { patiently } from "../state/feed.js";
import { copy } from "../ui/dialogs.js";
import { button, fill, fold, h } from "../ui/dom.js";
import { code } from "../ui/rendered.js";
import { counted, oneLine, parsed, size } from "../ui/text.js";

const OPEN_MESSAGES = 4;

/** @param {unknown} value */
const json = (value) => JSON.stringify(value, null, 2);

/** @param {any} part @returns {string} */
function textOf(part) {
  if (part === null || part === undefined) return "";
  if (typeof part !== "object") return String(part);
  if (Array.isArray(part)) return part.map(textOf).filter(Boolean).join("\n\n");
  if (String(part.type).includes("image")) return "[an image]";
  const called = part.function ?? part;
  if (called.name && (called.arguments ?? called.input) !== undefined)
    return `→ ${called.name} ${called.arguments ?? json(called.input)}`;
  return (
    textOf([part.text, part.thinking, part.reasoning_content, part.content, part.output, part.tool_calls]) || json(part)
  );
}

/** @param {any} body */
function readable({ messages, input, system, instructions, tools, ...rest }) {
  const first = system ?? instructions;
  /** @type {any[]} */
  const all = [...(first ? [{ role: "system", content: first }] : []), ...[messages ?? input ?? []].flat()];
  const settings = Object.entries(rest).map(([name, value]) =>
    h("span", "setting", h("span", {}, name), typeof value === "string" ? value : JSON.stringify(value)),
  );
  const toolView = (/** @type {any} */ tool) =>
    fold("", [h("span", "mono", String((tool.function ?? tool).name))], () => [code(json(tool), "json")]);
  const messageView = (/** @type {any} */ message, /** @type {number} */ index) => {
    const [role, text] = [String(message.role ?? message.type), textOf(message)];
    const isOpen = role !== "system" && index >= all.length - OPEN_MESSAGES;
    return fold(
      "sent",
      [h("b", { "data-role": role }, role), h("span", "clipped repeated", oneLine(text))],
      () => [h("pre", {}, text)],
      isOpen,
    );
  };
  return [
    h("div", "request-settings", ...settings),
    Array.isArray(tools) &&
      fold("sent", [h("b", {}, "tools"), h("span", "clipped", counted(tools.length, "definition"))], () =>
        tools.map(toolView),
      ),
    ...all.map(messageView),
  ];
}

let prefersRaw = false;

/** The last request at or before an event. @param {{stream: string, seq: number}} event */
export async function requestView({ stream, seq }) {
  const query = new URLSearchParams({ stream, seq: String(seq) });
  let text = "";
  try {
    text = await (await patiently(() => request("GET", `/journal/request?${query}`))).text();
  } catch (error) {
    return h("p", isMissing(error) ? "hint pad" : "problem pad", messageOf(error));
  }
  const [body, content, file] = [parsed(text), h("div", "pane"), new Blob([text], { type: "application/json" })];
  const show = (/** @type {boolean} */ isRaw) => {
    prefersRaw = isRaw;
    for (const [index, own] of switches.entries()) own.ariaPressed = String(isRaw === (index === 1));
    fill(content, ...(isRaw || !body ? [h("pre", "raw", text)] : readable(body)));
  };
  const save = () => {
    const href = URL.createObjectURL(file);
    h("a", { href, download: `request-${stream.split("/")[1]}-${seq}.json` }).click();
    URL.revokeObjectURL(href);
  };
  const switches = [button("Readable", () => show(false), "quiet"), button("Raw", () => show(true), "quiet")];
  show(prefersRaw);
  const bar = h(
    "div",
    "pane-bar",
    h("div", "segments", ...switches),
    h("small", {}, `${size(file.size)}, exactly as sent`),
    button("Copy", () => copy(text)),
    button("Save", save),
  );
  return h("div", "request", bar, content);
}
