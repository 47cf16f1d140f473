// Offers for a `/command` or an `@path` at the caret.

/** @import { Command } from "../state/types.js" */
import { get } from "../state/api.js";
import { oneAtATime } from "../state/signal.js";
import { fill, h } from "../ui/dom.js";
import { commandsOf } from "./commands.js";

/** @typedef {{insert: string, label: string, note?: string}} Offer */

export class Completion {
  /** @type {Offer[]} */
  #offers = [];
  #chosen = 0;
  /** @type {Promise<Command[]> | null} */
  #commands = null;

  /** @param {string} id @param {HTMLTextAreaElement} input */
  constructor(id, input) {
    this.id = id;
    this.input = input;
    this.element = h("ul", {
      class: "completion",
      role: "listbox",
      id: `offers-${id}`,
      "aria-label": "Completions",
      hidden: true,
    });
    input.setAttribute("aria-controls", this.element.id);
    input.ariaAutoComplete = "list";
    input.addEventListener("input", this.#update);
    input.addEventListener("blur", () => this.#show([]));
  }

  #word() {
    const before = this.input.value.slice(0, this.input.selectionStart);
    if (/^(>>>|!)/.test(before)) return "";
    return before.match(/^\/[^\s/]*$/)?.[0] ?? before.slice(-1000).match(/(?:^|\s)(@(?:"[^"\n]*|[^\s"]*))$/)?.[1] ?? "";
  }

  #update = oneAtATime(async () => {
    const word = this.#word();
    if (!word.startsWith("/")) this.#commands = null;
    const offers = word ? await this.#offersFor(word) : [];
    if (word === this.#word() && document.activeElement === this.input) this.#show(offers);
  });

  /** @param {string} word @returns {Promise<Offer[]>} */
  async #offersFor(word) {
    const typed = word.replace(/^.["]?/, "");
    if (word.startsWith("@")) {
      /** @type {{items: string[]}} */
      const { items } = await get(`/sessions/${this.id}/paths`, { like: typed }).catch(() => ({ items: [] }));
      return items.map((path) => ({
        label: path,
        insert: /\s/.test(path) ? `@"${path}" ` : `@${path}${path.endsWith("/") ? "" : " "}`,
      }));
    }
    this.#commands ??= commandsOf(this.id);
    return (await this.#commands)
      .filter(({ id }) => id.includes(typed))
      .sort((a, b) => a.id.indexOf(typed) - b.id.indexOf(typed))
      .map(({ id, description, argument_hint }) => ({
        insert: `/${id} `,
        label: `/${id} ${argument_hint ?? ""}`,
        note: description,
      }));
  }

  /** @param {Offer[]} offers */
  #show(offers, chosen = 0) {
    [this.#offers, this.#chosen, this.element.hidden] = [offers, chosen, offers.length === 0];
    const options = offers.map((offer, index) => {
      const onmousedown = (/** @type {Event} */ event) => {
        event.preventDefault();
        this.#accept(offer);
      };
      const attributes = {
        role: "option",
        id: `${this.element.id}-${index}`,
        "aria-selected": String(index === chosen),
        onmousedown,
      };
      return h("li", attributes, h("span", "mono", offer.label), offer.note && h("span", "hint clipped", offer.note));
    });
    fill(this.element, ...options);
    const option = options[chosen];
    if (!option) return this.input.removeAttribute("aria-activedescendant");
    this.input.setAttribute("aria-activedescendant", option.id);
    this.element.scrollTop = option.offsetTop - this.element.clientHeight / 2;
  }

  /** @param {Offer} offer */
  #accept({ insert }) {
    const caret = this.input.selectionStart;
    this.input.setRangeText(insert, caret - this.#word().length, caret, "end");
    this.#show([]);
    this.input.dispatchEvent(new Event("input"));
  }

  /** True if the key was for the list. @param {KeyboardEvent} event */
  takes({ key, shiftKey }) {
    const [offers, word] = [this.#offers, this.#word()];
    if (!offers.length || !word || shiftKey) return false;
    const [offer, step] = [offers[this.#chosen], { ArrowDown: 1, ArrowUp: offers.length - 1 }[key]];
    if (step !== undefined) this.#show(offers, (this.#chosen + step) % offers.length);
    else if (key === "Escape") this.#show([]);
    else if (key === "Tab" || (key === "Enter" && offer.insert.trim() !== word)) this.#accept(offer);
    else return false;
    return true;
  }
}
