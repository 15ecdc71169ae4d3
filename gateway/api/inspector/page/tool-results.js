// The boxes for the results of the model's calls. Typed text stays until it is sent or discarded.

import { $, element, linkButton, onEnter } from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { inputOf, nameOf } from "./turn.js";

// Each has the tool's `name`, the call's `input`, the `text` that was typed, and a `callId` while its call is open.
let results = loadDraft("results") ?? [];

export const openResults = () => results.filter(({ callId }) => callId);
export const resultMessage = ({ callId, text }) => ({ role: "tool", tool_call_id: callId, content: text });
export const firstResultBox = () => $("results").querySelector("textarea:not([readonly])");

/** Shows a box for each call. Text that was typed for an earlier call to the same tool moves into it. */
export function askForResults(calls) {
  const unsent = new Set(results.filter(({ text }) => text));
  const open = calls.map((call) => ({ callId: call.id, name: nameOf(call), input: inputOf(call), text: "" }));
  // Calls with the same arguments choose first.
  for (const fields of [["name", "input"], ["name"]]) {
    for (const result of open.filter(({ text }) => !text)) {
      const earlier = [...unsent].find((each) => fields.every((field) => each[field] === result[field]));
      if (unsent.delete(earlier)) result.text = earlier.text;
    }
  }
  show([...open, ...[...unsent].map((result) => ({ ...result, callId: null }))]);
}

/** Closes the open calls, now that these messages have been sent. */
export function closeResults(messages) {
  const wasSent = ({ callId, text }) => messages.some((sent) => sent.tool_call_id === callId && sent.content === text);
  results = results.filter((result) => !wasSent(result));
  askForResults([]);
}

function show(newResults) {
  results = newResults;
  save();
  const open = openResults();
  const send = open.length ? [element("button", "primary", open.length > 1 ? "Send results" : "Send result")] : [];
  const unsent = results.filter(({ callId }) => !callId);
  $("results").replaceChildren(...open.map(openBox), ...send, ...unsent.map(unsentBox));
}

function save() {
  saveDraft("results", results.filter(({ text }) => text));
}

function openBox(result) {
  const box = Object.assign(element("textarea", "code"), { value: result.text });
  const label = element("label", "", `Result of ${result.name}`, box);
  box.oninput = () => {
    result.text = box.value;
    save();
  };
  onEnter(box, () => {
    const nextBox = label.nextElementSibling.querySelector("textarea");
    if (nextBox) nextBox.focus();
    else $("results").requestSubmit();
  });
  return label;
}

function unsentBox(result) {
  const box = Object.assign(element("textarea", "code"), { value: result.text, readOnly: true });
  const discard = linkButton("Discard", () => show(results.filter((each) => each !== result)));
  const bar = element("div", "bar", element("span", "note", "It is kept for the next call to this tool."), discard);
  return element("div", "", element("label", "", `Unsent result of ${result.name}`, box), bar);
}
