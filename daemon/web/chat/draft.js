// What the user has typed and not sent. It outlasts a reload.

import { keep, recall } from "../state/local.js";
import { Signal } from "../state/signal.js";

/** @typedef {{text: string, images: string[]}} Draft */

/** The id of a session whose draft was changed from outside its composer. @type {Signal<string>} */
export const draftOffered = new Signal();

/** @param {string} id @returns {Draft} */
export const draftOf = (id) => recall(`draft.${id}`) ?? { text: "", images: [] };

/** @param {string} id @param {Draft} draft */
export const keepDraft = (id, draft) => keep(`draft.${id}`, draft.text || draft.images.length ? draft : null);

/** Adds to the draft, and so never costs the user what is there. @param {string} id @param {string} text @param {string[]} [images] */
export function offerDraft(id, text, images = []) {
  const own = draftOf(id);
  keepDraft(id, { text: [own.text, text].filter(Boolean).join("\n\n"), images: [...own.images, ...images] });
  draftOffered.tell(id);
}

addEventListener("storage", ({ key }) => {
  const id = key?.match(/\.draft\.(.+)/)?.[1];
  if (id) draftOffered.tell(id);
});
