// The line above the message box that says why nothing was sent.

import { $ } from "./dom.js";

/** A failure whose message is meant for the user. `isCorrected` is asked after each edit, to take it away. */
export class Problem extends Error {
  constructor(message, { code = null, isCorrected = () => false } = {}) {
    super(message);
    Object.assign(this, { code, isCorrected });
  }
}

let shown = null;

export function showProblem(problem) {
  shown = problem;
  $("problem").textContent = problem?.message ?? "";
}

/** Given a problem, clears only that one. */
export function clearProblem(problem = shown) {
  if (problem === shown) showProblem(null);
}

addEventListener("input", (event) => event.target !== $("show-ids") && shown?.isCorrected?.() && clearProblem());
