// A pane that shows a prompt or a raw output, message by message.

import { count, element, scrollToEnd } from "./dom.js";
import { LongText } from "./long-text.js";

const CHANNEL_NAME = /^\s*(analysis|commentary|final)/;
const MANY_MESSAGES = 100;
const QUOTED_CHARS = 40;

/** Draws a `prompt` or `output` event in `pane`. */
export class TranscriptPane {
  #pane;
  #transcript = null;
  #showsIds = false;

  constructor(pane) {
    this.#pane = pane;
  }

  showNote(note) {
    this.#transcript = null;
    this.#pane.replaceChildren(element("p", "note", note));
  }

  /** `changes` has an entry of `messageChanges` for each message. */
  show(transcript, changes = []) {
    const nodes = document.createDocumentFragment();
    transcript.messages.forEach((message, at) => nodes.append(messageNode(message, changes[at])));
    this.#transcript = transcript;
    this.#pane.replaceChildren(nodes);
    this.#pane.classList.toggle("crowded", transcript.messages.length > MANY_MESSAGES);
    if (this.#showsIds) this.#addIds();
    this.#pane.scrollTop = 0;
  }

  /** Unlike drawing the text again, this can't move it. */
  clearChanges() {
    for (const node of this.#pane.querySelectorAll(".change-label, .removal")) node.remove();
    for (const name of ["new", "changed", "after-removal", "edit"]) {
      for (const node of this.#pane.querySelectorAll(`.${name}`)) node.classList.remove(name);
    }
  }

  /** The message at the top of the pane stays there. */
  showIds(showsIds) {
    this.#showsIds = showsIds;
    if (!this.#transcript) return;
    const anchor = [...this.#pane.children].find((node) => this.#offsetOf(node) + node.offsetHeight > 0);
    const offset = this.#offsetOf(anchor);
    if (showsIds) this.#addIds();
    else this.#pane.querySelectorAll(".ids").forEach((node) => node.remove());
    this.#pane.scrollTop += this.#offsetOf(anchor) - Math.max(offset, -anchor.offsetHeight);
  }

  /** Moves this pane only, never the page. */
  scrollToFirstChange() {
    const target = this.#pane.querySelector(".message.new, .message.after-removal, .edit");
    if (target) this.#pane.scrollTop += this.#offsetOf(target) - this.#pane.clientHeight / 3;
  }

  scrollToEnd() {
    scrollToEnd(this.#pane);
  }

  focusToken(position) {
    const node = this.#pane.children[this.#transcript.messages.findLastIndex(({ start }) => start <= position)];
    if (node) Object.assign(node, { tabIndex: -1 }).focus();
  }

  #offsetOf(node) {
    return node.getBoundingClientRect().top - this.#pane.getBoundingClientRect().top;
  }

  #addIds() {
    const { messages, token_ids } = this.#transcript;
    [...this.#pane.children].forEach((node, at) => {
      const { start, tokens } = messages[at];
      node.appendChild(LongText.of(token_ids.slice(start, start + tokens).join(" "))).classList.add("ids");
    });
  }
}

function messageNode({ role, channel, tokens, parts }, { kind = "same", removed = 0, ranges = [], oldText } = {}) {
  const label = element("span", "", channel ? `${role} · ${channel}` : role);
  if (kind !== "same") label.append(element("span", "change-label", kind === "new" ? "new" : changeLabel(oldText)));
  const node = element("div", `message ${kind}`, element("div", "bar", label, count(tokens, "token")));
  node.append(markedText(colouredRuns(parts), ranges));
  if (removed) {
    node.classList.add("after-removal");
    node.prepend(element("div", "removal", `${count(removed, "message")} of the last prompt left out here`));
  }
  return node;
}

function changeLabel(oldText) {
  if (!oldText.trim()) return "changed";
  return `changed from “${oldText.slice(0, QUOTED_CHARS).toWellFormed()}${oldText.length > QUOTED_CHARS ? "…" : ""}”`;
}

/** Runs of [text, class]. Each real marker may change the colour, since a mangled message may hold several channels. */
function* colouredRuns(parts) {
  let channel = "none";
  for (const [at, { text, is_marker }] of parts.entries()) {
    if (is_marker) {
      if (text === "<|channel|>") channel = parts[at + 1]?.text.match(CHANNEL_NAME)?.[1] ?? "unknown";
      yield [text, `${channel} marker`];
      if (text === "<|end|>") channel = "none";
    } else {
      yield* text.split(/(<\|\w+\|>)/).map((piece, place) => [piece, place % 2 ? `${channel} spelled` : channel]);
    }
  }
}

/** Writes the runs, cut where a range of changed text begins or ends. An empty range is where text was deleted. */
function markedText(runs, ranges) {
  const longText = new LongText();
  const borders = ranges.flat();
  let [position, next] = [0, 0];
  for (let [text, className] of runs) {
    while (text) {
      for (; borders[next] <= position; next++) {
        if (next % 2 && borders[next - 1] === borders[next]) longText.addEmptySpan("edit");
      }
      const piece = text.slice(0, (borders[next] ?? Infinity) - position);
      longText.write(piece, next % 2 ? `${className} edit` : className);
      position += piece.length;
      text = text.slice(piece.length);
    }
  }
  return longText.node;
}
