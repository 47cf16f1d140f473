// Telling listeners of a change, and pacing the work that follows.

/** @template [T=void] */
export class Signal {
  /** @type {Set<(value: T) => void>} */
  #listeners = new Set();

  /** @param {(value: T) => void} listener @param {AbortSignal} [until] */
  on(listener, until) {
    this.#listeners.add(listener);
    until?.addEventListener("abort", () => this.#listeners.delete(listener));
  }

  /** @param {T} value */
  tell(value) {
    for (const listener of [...this.#listeners]) listener(value);
  }
}

/** Many calls become one, before the next frame. @param {() => void} work */
export function perFrame(work) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      work();
    });
  };
}

/** Runs never overlap, and calls during one lead to one more. @param {() => Promise<unknown>} work */
export function oneAtATime(work, restMs = 0) {
  let [isRunning, isDue] = [false, false];
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isDue) {
        isDue = false;
        await work();
        if (restMs) await pause(restMs);
      }
    } finally {
      isRunning = false;
    }
  };
}

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
