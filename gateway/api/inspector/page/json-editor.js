// A text box for JSON, with its mistakes explained beneath it.

import { $, linkButton, onClick } from "./dom.js";
import { JsonError, parseJson } from "./json.js";

/** Wraps the text area `id`. `checkShape` takes parsed JSON, and gives `{message, fix}` if its shape is wrong. */
export class JsonEditor {
  #box;
  #problem;
  #undo;
  #checkShape;

  constructor(id, checkShape) {
    [this.#box, this.#problem, this.#undo] = [$(id), $(`${id}-problem`), $(`${id}-undo`)];
    this.#checkShape = checkShape;
    this.#box.addEventListener("input", (event) => {
      this.#undo.hidden = true;
      // Half-typed JSON is no mistake, so bad syntax is first reported on a paste or a send.
      const { problem } = this.read();
      const isWaiting = problem instanceof JsonError && event.inputType !== "insertFromPaste";
      if (!isWaiting || this.#problem.textContent) this.#show(problem);
    });
  }

  get label() {
    return this.#box.labels[0].textContent;
  }

  get text() {
    return this.#box.value;
  }

  /** Gives `{json}`, `{problem}`, or neither for an empty box. */
  read() {
    if (!this.text.trim()) return {};
    try {
      const json = parseJson(this.text);
      const problem = this.#checkShape(json);
      return problem ? { problem } : { json };
    } catch (error) {
      if (error instanceof JsonError) return { problem: error };
      throw error;
    }
  }

  /** Shows what is wrong, and puts the caret there. */
  goToProblem() {
    const { problem } = this.read();
    this.#show(problem);
    this.#box.closest("details").open = true;
    // A browser scrolls to the caret only when the box gains the focus.
    this.#box.blur();
    this.#box.setSelectionRange(problem.index ?? 0, problem.index ?? 0);
    this.#box.focus();
    this.#problem.scrollIntoView({ block: "nearest" });
  }

  /** An edit by the page, which Ctrl+Z takes back. So does an Undo button, since a phone has no such keys. */
  replace(text, start = 0, end = this.text.length) {
    const before = this.text;
    if (before.slice(start, end) === text) return;
    this.#type(text, start, end);
    this.#undo.hidden = !before;
    onClick(this.#undo, () => this.#type(before, 0, this.text.length));
  }

  #type(text, start, end) {
    this.#box.focus();
    this.#box.setSelectionRange(start, end);
    // No newer call adds to the browser's undo history.
    document.execCommand("insertText", false, text);
  }

  #show(problem) {
    this.#box.setAttribute("aria-invalid", Boolean(problem));
    this.#problem.textContent = problem?.message ?? "";
    if (problem?.fix) this.#problem.append(" ", linkButton("Fix it", () => this.replace(problem.fix)));
    if (problem instanceof JsonError) this.#problem.append(" ", linkButton("Go there", () => this.goToProblem()));
  }
}
