// Requests to the daemon. All go through here, since the cookie is worth nothing without the key.

import { keep, recall } from "./local.js";
import { Signal } from "./signal.js";

/** The daemon did not take this browser's cookie and key. @type {Signal} */
export const unauthorized = new Signal();

export class ApiError extends Error {
  /** @param {number} status 0 if the daemon did not answer. @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** The same request may do better later. */
  get isPassing() {
    return [0, 401, 429, 503, 507].includes(this.status);
  }
}

/** Takes what a sign-in link left in the address. True if the link was spent. */
export function takeSignIn() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (given.has("key")) keep("key", given.get("key"));
  if (given.has("key") && given.get("workspace")) keep("workspace", given.get("workspace"));
  if (given.has("key") || given.has("spent")) history.replaceState(null, "", "/");
  return given.has("spent");
}

/** @param {string} method @param {string} path @param {unknown} [body] @param {RequestInit} [options] */
export async function request(method, path, body, options) {
  const headers = new Headers({ "X-Relume-Key": recall("key") ?? "" });
  if (body !== undefined) headers.set("Content-Type", "application/json");
  // A change names only its own keys, so it cannot undo another client's.
  if (method === "PATCH") headers.set("If-Match", "*");
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), ...options }).catch(unanswered);
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  if (response.status === 401) {
    unauthorized.tell();
    throw new ApiError(401, "This browser is not signed in. Run `relume web` to sign in.");
  }
  throw new ApiError(response.status, problem.detail ?? `The daemon answered ${response.status}.`);
}

/** @returns {never} */
function unanswered() {
  throw new ApiError(0, "The daemon is not answering.");
}

/** @param {string} method @param {string} path @param {unknown} [body] @returns {Promise<any>} */
export async function call(method, path, body) {
  const text = await (await request(method, path, body)).text().catch(unanswered);
  return text ? JSON.parse(text) : null;
}

/** Empty parameters are left out. @param {string} path @param {Record<string, string | number | null | undefined>} [query] */
export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return call("GET", search ? `${path}?${search}` : path);
}

/** @param {string} path */
export async function getBlob(path) {
  return (await request("GET", path)).blob().catch(unanswered);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const isPassing = (error) => error instanceof ApiError && error.isPassing;

/** @param {unknown} error */
export const isMissing = (error) => error instanceof ApiError && error.status === 404;
