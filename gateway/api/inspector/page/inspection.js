// The panel with a turn's prompt, raw output, repairs and timings. It knows nothing of how the turn was run.

import { messageChanges, sharedLength } from "./changes.js";
import { offerCurl } from "./curl.js";
import { $, count, element, linkButton, number } from "./dom.js";
import { TranscriptPane } from "./transcript.js";

const PLACES_OF_A_REPAIR = 8;

const promptPane = new TranscriptPane($("prompt"));
const outputPane = new TranscriptPane($("output"));
let shown = {};

/**
 * Shows a turn, or nothing for null. `prompt` and `output` are the data of those events. The rest is optional: `title`,
 * the `request`'s JSON, a `previousPrompt` to compare with, `isOver`, `wasRefused`, and nodes with `details`. Call it
 * again when the turn has grown.
 */
export function inspect(turn) {
  const { title = "Turn", request, prompt = null, previousPrompt, output = null, isOver = true } = turn ?? {};
  $("inspection-title").textContent = title;
  $("details").replaceChildren(...(turn?.details ?? []));
  if (prompt !== shown.prompt) {
    offerCurl(request);
    showPrompt(prompt, previousPrompt);
  }
  if (turn?.wasRefused) promptPane.showNote("The request ended before anything was sent to an engine.");
  else if (!prompt) showPrompt(null);
  if (!output) outputPane.showNote(turn && !turn.wasRefused ? whyNoOutput(isOver) : "");
  else if (output !== shown.output) outputPane.show(output);
  if (output !== shown.output) showOutputDetails(output);
  $("prompt-size").textContent = size(prompt, output?.usage?.cached, "cached");
  shown = { prompt, output };
}

function whyNoOutput(isOver) {
  if (!isOver) return "It comes at the end of the turn.";
  return "It comes at the end of a turn, and this one was broken off. To see an endless one, set max_tokens.";
}

function size(transcript, part, partName) {
  if (!transcript) return "";
  return count(transcript.tokens, "token") + (part === undefined ? "" : `, ${number(part)} ${partName}`);
}

function showPrompt(prompt, previous) {
  const summary = $("prompt-change");
  summary.replaceChildren();
  if (!prompt) return promptPane.showNote("Nothing was sent yet.");
  const shared = sharedLength(previous?.token_ids ?? [], prompt.token_ids);
  const isSame = shared === previous?.tokens && shared === prompt.tokens;
  if (isSame) summary.append("Same as the last prompt.");
  if (isSame && previous === shown.prompt) {
    promptPane.clearChanges();
  } else if (isSame || !previous) {
    promptPane.show(prompt);
    promptPane.scrollToEnd();
  } else {
    promptPane.show(prompt, messageChanges(previous, prompt));
    promptPane.scrollToFirstChange();
    const sentence =
      shared === previous.tokens
        ? `Adds ${count(prompt.tokens - shared, "token")} to the last prompt.`
        : `Differs from the last prompt after ${count(shared, "token")}, so the cache breaks there.`;
    summary.append(sentence, " ", linkButton("Show", () => promptPane.scrollToFirstChange()));
  }
}

function showOutputDetails(output) {
  $("output-size").textContent = size(output, output?.usage?.reasoning, "of reasoning");
  $("figures").replaceChildren(...(output?.timings ? figureNodes(output) : []));
  $("repair-count").textContent = output ? output.repairs.length || "none" : "";
  $("repairs").replaceChildren(...repairNodes(output?.repairs ?? []));
}

function figureNodes({ timings, usage, restored_reasoning: restored }) {
  const time = (ms) => ms != null && (ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(2)} s`);
  const seconds = (timings.total_ms - timings.first_token_ms) / 1000;
  const figures = {
    "Prompt ready": time(timings.render_ms),
    "First token": time(timings.first_token_ms),
    Total: time(timings.total_ms),
    Speed: usage.completion > 1 && seconds > 0 && `${number(Math.round((usage.completion - 1) / seconds))} tok/s`,
    "Reasoning restored": restored && count(restored, "message"),
  };
  return Object.entries(figures)
    .filter(([, value]) => value)
    .map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value)));
}

/** One for each kind, since a model that has gone wrong may need the same repair thousands of times. */
function repairNodes(allRepairs) {
  return [...Map.groupBy(allRepairs, ({ kind }) => kind)].map(([kind, repairs]) => {
    const first = repairs.slice(0, PLACES_OF_A_REPAIR);
    const places = first.map(({ position }) => linkButton(`token ${position}`, () => outputPane.focusToken(position)));
    const rest = repairs.length > first.length ? ` and ${number(repairs.length - first.length)} more` : "";
    const heading = element("div", "note", element("code", "", kind), ...places.flatMap((place) => [" ", place]), rest);
    return element("li", "", heading, repairs[0].note);
  });
}

$("show-ids").onchange = () => [promptPane, outputPane].forEach((pane) => pane.showIds($("show-ids").checked));
