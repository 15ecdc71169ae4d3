// A turn as the conversation shows it.

import { count, element, linkButton } from "./dom.js";
import { LongText } from "./long-text.js";
import { nameOf } from "./turn.js";

/** Shows a turn's inputs, and its reply as it grows. `answeredCalls` are the calls that its results are for. */
export class TurnCard {
  #button;
  #state = element("span", "note", "Waiting for the model…");
  #reply = element("div", "reply");
  #failure = element("p", "problem");
  #note = element("p", "note");
  #parts = new Map();

  constructor(turn, answeredCalls) {
    this.#button = linkButton(turn.title);
    this.#button.setAttribute("aria-label", `Inspect ${turn.title.toLowerCase()}`);
    this.#failure.setAttribute("role", "alert");
    const bar = element("div", "bar", this.#button, this.#state);
    const inputs = turn.inputs.map((message) => inputNode(message, answeredCalls));
    this.node = element("article", "turn", bar, ...inputs, this.#reply, this.#failure, this.#note);
  }

  markSelected(isSelected) {
    this.node.classList.toggle("selected", isSelected);
    this.#button.setAttribute("aria-pressed", isSelected);
  }

  write({ part, channel, label, text }) {
    if (!this.#parts.has(part)) {
      const [longText, folds] = [new LongText(), channel === "analysis"];
      const heading = element(folds ? "summary" : "div", "", label);
      const node = element(folds ? "details" : "div", `said ${channel}`, heading, longText.node);
      node.toggleAttribute("open", folds);
      this.#parts.set(part, longText);
      this.#reply.append(node);
      this.#state.textContent = "Writing…";
    }
    this.#parts.get(part).write(text);
  }

  showEnding(turn, note) {
    this.#state.textContent = endingOf(turn);
    this.#failure.textContent = turn.failure;
    this.#note.textContent = note;
  }
}

export function endingOf({ failure, finishReason, output }) {
  const ending = failure ? "failed" : finishReason ? `finish: ${finishReason}` : "stopped";
  return output?.repairs.length ? `${count(output.repairs.length, "repair")} · ${ending}` : ending;
}

function inputNode(message, answeredCalls) {
  const call = answeredCalls.find(({ id }) => id === message.tool_call_id);
  const heading = element("div", "", call ? `Result of ${nameOf(call)}` : "You");
  return element("div", call ? "said result" : "said user", heading, LongText.of(message.content));
}
