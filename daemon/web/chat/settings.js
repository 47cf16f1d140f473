// A session's model, approval mode and use of context.

/** @import { Status } from "../state/types.js" */
import { call, get, messageOf } from "../state/api.js";
import { feed } from "../state/feed.js";
import { sessionChanged, sessions } from "../state/sessions.js";
import { oneAtATime, Signal } from "../state/signal.js";
import { attempt, formDialog, menu } from "../ui/dialogs.js";
import { button, field, fill, h, select, setText, svg } from "../ui/dom.js";
import { compact } from "../ui/text.js";

export const MODES = new Map([
  ["ask", "Ask before changes"],
  ["edits", "Allow edits"],
  ["auto", "Allow everything"],
  ["plan", "Plan only"],
]);
const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/** @type {Signal<string>} */
const configured = new Signal();

/** @param {string} id @param {Record<string, unknown>} change */
export async function configure(id, change) {
  await call("PATCH", `/sessions/${id}/configuration`, change);
  configured.tell(id);
}

/** @param {string[]} values @returns {[string, string][]} */
const labelled = (values) => values.map((value) => [value, value]);

/** No provider is asked for its models but the session's own, or one that the user picks. @param {string} id */
export async function chooseModel(id) {
  /** @type {Status} */
  const status = await get(`/sessions/${id}/status`);
  const [own = "", ...rest] = status.model?.split("/") ?? [];
  /** @type {HTMLInputElement} */
  const name = h("input", {
    class: "mono",
    required: true,
    spellcheck: "false",
    value: rest.join("/"),
    oninput: () => offer(name.value),
  });
  const [offers, note] = [h("div", "offers"), h("p", "hint", status.problem)];
  /** @type {string[]} */
  let names = [];
  const offer = (typed = "") => {
    const fitting = names.filter((one) => one.toLowerCase().includes(typed.toLowerCase())).slice(0, 200);
    fill(offers, ...fitting.map((one) => button(one, () => Object.assign(name, { value: one }).focus(), "quiet mono")));
  };
  const list = async () => {
    const asked = provider.value;
    [names, note.textContent] = [[], "Asking for its models…"];
    offer();
    const page = await get(`/sessions/${id}/models`, { provider: asked }).catch((error) => ({
      items: [],
      why: messageOf(error),
    }));
    if (asked !== provider.value) return;
    [names, note.textContent] = [
      page.items.map((/** @type {string} */ full) => full.slice(asked.length + 1)),
      page.why ?? "It counts from the next turn.",
    ];
    offer();
  };
  const onchange = () => {
    name.value = "";
    if (provider.value) list();
  };
  /** @type {[string, string][]} */
  const providers = status.providers.map(({ name, lacks_key }) => [name, lacks_key ? `${name} (no key)` : name]);
  const provider = select(own ? providers : [["", "Choose…"], ...providers], own, { required: true, onchange });
  const effort = select([["", "default"], ...labelled(EFFORTS)], status.effort ?? "");
  const submit = () => configure(id, { model: `${provider.value}/${name.value.trim()}`, effort: effort.value || null });
  formDialog(
    { title: "Model", action: "Use this model", submit },
    h("div", "pair", field("Provider", provider), field("Effort", effort)),
    field("Name", name),
    offers,
    note,
  );
  if (own) list();
}

/** @param {string} id @param {AbortSignal} until */
export function settingsBar(id, until) {
  const model = button("", () => attempt(() => chooseModel(id)), "quiet model");
  const mode = button(
    "",
    () =>
      menu(
        mode,
        [...MODES].map(([approval, label]) => [
          label,
          () => configure(id, { approval }),
          approval === mode.dataset.mode ? "chosen" : "",
        ]),
      ),
    "quiet mode",
  );
  mode.ariaHasPopup = "menu";
  mode.title = "Approval mode";
  const [arc, share] = [svg("circle", { cx: 8, cy: 8, r: 6, pathLength: 100, class: "used" }), h("span")];
  const ring = svg("svg", { class: "icon", viewBox: "0 0 16 16" }, svg("circle", { cx: 8, cy: 8, r: 6 }), arc);
  const meter = h("span", { class: "context", role: "meter", "aria-label": "Context used" }, ring, share);
  const element = h("div", "settings", model, mode, meter);

  const refresh = oneAtATime(async () => {
    /** @type {Status | null} */
    const status = await get(`/sessions/${id}/status`).catch(() => null);
    if (!status) return;
    setText(model, status.model?.replace(/^[^/]*\//, "") ?? "Choose a model");
    model.title = status.problem ?? `Model: ${status.model}${status.is_boxed ? ", in a sandbox" : ""}`;
    model.classList.toggle("problem", !status.model);
    setText(mode, MODES.get(status.approval) ?? status.approval);
    mode.dataset.mode = status.approval;
  }, 300);
  const draw = () => {
    const context = sessions.get(id)?.context;
    meter.hidden = !context;
    if (!context) return;
    const percent = Math.min(100, Math.round((100 * context.tokens) / context.window));
    arc.setAttribute("stroke-dasharray", `${percent} 100`);
    [share.textContent, meter.ariaValueNow] = [`${percent}%`, String(percent)];
    meter.title = `Context: ${compact(context.tokens)} of ${compact(context.window)} tokens`;
  };
  const update = (changed = id) => {
    if (changed !== id || !sessions.has(id)) return;
    draw();
    refresh();
  };
  for (const signal of [sessionChanged, configured]) signal.on(update, until);
  feed.ready.on(() => update(), until);
  // The feed does not tell of another client's change to the configuration.
  addEventListener("focus", () => update(), { signal: until });
  element.addEventListener("pointerenter", () => update());
  update();
  return element;
}
