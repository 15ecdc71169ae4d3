// What is known of one turn. Nothing here touches the page.

export const nameOf = (call) => call[call.type].name;
const inputField = (call) => (call.type === "custom" ? "input" : "arguments");
export const inputOf = (call) => call[call.type][inputField(call)];

/** One request: the messages that it added, the reply, and the prompt and raw output that the gateway showed. */
export class Turn {
  prompt = null;
  output = null;
  finishReason = null;
  failure = "";
  isOver = false;
  #texts = {};
  #calls = [];

  /** `request` is the body's JSON, and `previousPrompt` is the prompt that was sent before this one. */
  constructor({ title, inputs, request, previousPrompt }) {
    Object.assign(this, { title, inputs, request, previousPrompt });
  }

  /** The reply ran to its end or to a token limit: it was not stopped, and did not fail. */
  get hasSucceeded() {
    return Boolean(this.finishReason) && !this.failure;
  }

  /** A prompt would present half a reply as a finished one, so only a whole reply enters later prompts. */
  get isWhole() {
    return this.hasSucceeded && this.finishReason !== "length";
  }

  get hasReply() {
    return Object.keys(this.#texts).length + this.#calls.length > 0;
  }

  get calls() {
    return this.isWhole ? this.#calls : [];
  }

  /** What this turn adds to later requests. */
  get messages() {
    if (!this.isWhole || !this.hasReply) return this.inputs;
    const calls = this.calls.length ? { tool_calls: this.calls } : {};
    return [...this.inputs, { role: "assistant", content: null, ...this.#texts, ...calls }];
  }

  /** Takes an event of /v1/harmony/inspect, and gives the reply's new text as `{part, channel, label, text}`. */
  take(name, data) {
    if (name === "prompt") this.prompt = data;
    else if (name === "output") this.output = data;
    else if (data.error) this.failure = `${data.error.message} (${data.error.code ?? data.error.type})`;
    if (!data.choices?.length) return [];
    const { delta, finish_reason } = data.choices[0];
    this.finishReason ??= finish_reason;
    return [...this.#addTexts(delta), ...this.#addCalls(delta)];
  }

  *#addTexts(delta) {
    for (const field of ["reasoning", "reasoning_content", "content"]) {
      if (!delta[field]) continue;
      this.#texts[field] = (this.#texts[field] ?? "") + delta[field];
      const [channel, label] = field === "content" ? ["final", "Assistant"] : ["analysis", "Reasoning"];
      yield { part: field, channel, label, text: delta[field] };
    }
  }

  *#addCalls(delta) {
    for (const { index, id, type, ...bodies } of delta.tool_calls ?? []) {
      const call = (this.#calls[index] ??= { id, type, [type]: { name: bodies[type].name } });
      const text = bodies[call.type][inputField(call)] ?? "";
      call[call.type][inputField(call)] = (inputOf(call) ?? "") + text;
      yield { part: index, channel: "commentary", label: `Call to ${nameOf(call)}`, text };
    }
  }
}
