// Text of any length that stays quick to show and to add to.

import { element } from "./dom.js";

const BLOCK_CHARS = 4000;

/** Text in blocks, so that a browser lays out only those in view, and only the last one as the text grows. */
export class LongText {
  node = element("div", "text");
  #block = null;
  #length = 0;

  static of(text) {
    const longText = new LongText();
    longText.write(text);
    return longText.node;
  }

  write(text, className) {
    while (text) {
      this.#block ??= this.node.appendChild(element("div"));
      const cut = this.#cutIn(text);
      // A marker stays whole.
      const piece = cut && !className?.includes("marker") ? text.slice(0, cut) : text;
      if (className) this.#block.append(element("span", className, piece));
      else if (this.#block.lastChild instanceof Text) this.#block.lastChild.appendData(piece);
      else this.#block.append(piece);
      this.#length += piece.length;
      text = text.slice(piece.length);
      if (cut) {
        this.#block.className = "full";
        [this.#block, this.#length] = [null, 0];
      }
    }
  }

  addEmptySpan(className) {
    this.#block ??= this.node.appendChild(element("div"));
    this.#block.append(element("span", className));
  }

  /** Where the block ends, or 0. A cut is unseen after a line break; a very long line is cut after a word. */
  #cutIn(text) {
    for (const [blocks, border] of [[1, /\n/], [2, / /], [3, /[^\ud800-\udbff]/]]) {
      const from = Math.max(0, blocks * BLOCK_CHARS - this.#length);
      const at = text.slice(from, from + BLOCK_CHARS).search(border);
      if (at >= 0) return from + at + 1;
    }
    return 0;
  }
}
