// A text box for JSON, with its mistakes explained beneath it.

import { $, linkButton, onClick } from "./dom.js";
import { JsonError, parseJson } from "./json.js";

// On a layout such as Russian, `key` is another letter, while `keyCode` is still that of Z.
const isUndoKey = (event) => (event.ctrlKey || event.metaKey) && !event.shiftKey && event.keyCode === 90;

/** Wraps the text area `id`. `checkShape` takes parsed JSON, and gives `{message, fix}` if its shape is wrong. */
export class JsonEditor {
  #box;
  #problem;
  #checkShape;
  #edits = [];

  constructor(id, checkShape) {
    [this.#box, this.#problem, this.#checkShape] = [$(id), $(`${id}-problem`), checkShape];
    const undoButton = $(`${id}-undo`);
    onClick(undoButton, () => this.#undo());
    // The focus may be on one of the buttons beside the box.
    this.#box.closest(".field").onkeydown = (event) => {
      if (!isUndoKey(event) || !this.#canUndo) return;
      event.preventDefault();
      this.#undo();
    };
    this.#box.addEventListener("input", (event) => {
      undoButton.hidden = !this.#canUndo;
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

  /**
   * An edit by the page, which Ctrl+Z or the Undo button takes back. A browser's own undo history would take it only
   * through execCommand, which needs seconds for a long text.
   */
  replace(text) {
    if (text === this.text) return;
    this.#edits.push({ before: this.text, after: text });
    this.#setText(text);
  }

  get #canUndo() {
    return this.#edits.at(-1)?.after === this.text;
  }

  #undo() {
    this.#setText(this.#edits.pop().before);
  }

  #setText(text) {
    this.#box.value = text;
    this.#box.focus();
    this.#box.dispatchEvent(new Event("input", { bubbles: true }));
  }

  #show(problem) {
    this.#box.setAttribute("aria-invalid", Boolean(problem));
    this.#problem.textContent = problem?.message ?? "";
    if (problem?.fix) this.#problem.append(" ", linkButton("Fix it", () => this.replace(problem.fix)));
    if (problem instanceof JsonError) this.#problem.append(" ", linkButton("Go there", () => this.goToProblem()));
  }
}
