// Runs turns: Send, Send result, Run again, Stop and New chat.

import { beginTurn, clearTurns, endTurn, select, turns } from "./conversation.js";
import { $, onClick, onEnter, onSubmit } from "./dom.js";
import { keepDraftOf, saveDraft } from "./drafts.js";
import { callGateway, eventsOf } from "./gateway.js";
import { refreshModels } from "./models.js";
import { clearProblem, showProblem } from "./problem.js";
import { requestBody } from "./settings.js";
import { askForResults, closeResults, firstResultBox, openResults, resultMessage } from "./tool-results.js";
import { Turn } from "./turn.js";
import { WaitNotice } from "./wait-notice.js";

// The AbortController of the request under way.
let running = null;
let previousPrompt = null;

/** The page changes only once the gateway has taken the request, so a refusal loses nothing that was typed. */
async function run(inputs, { rival = null, onAccepted = () => {} } = {}) {
  if (running) return;
  const earlier = turns.filter((turn) => turn !== rival);
  const [controller, notice] = [new AbortController(), new WaitNotice()];
  const { signal } = controller;
  clearProblem();
  try {
    const request = requestBody([...earlier.flatMap((turn) => turn.messages), ...inputs]);
    setRunning(controller);
    const response = await callGateway("v1/harmony/inspect", { method: "POST", body: request, signal });
    onAccepted();
    closeResults(rival ? [] : inputs);
    if (!$("model").length) refreshModels();
    const turn = new Turn({ title: `Turn ${earlier.length + 1}`, inputs, request, previousPrompt });
    await readReply(response, turn, beginTurn(turn, earlier), notice, signal);
    endTurn(turn, rival);
    askForResults(turns.at(-1)?.calls ?? []);
    focusNextBox();
  } catch (error) {
    if (!signal.aborted) showProblem(error);
    // The user sends again, so that a chat never moves to another model unasked.
    if (error.code === "model_not_found") await refreshModels();
  } finally {
    notice.stop();
    if (running === controller) setRunning(null);
  }
}

async function readReply(response, turn, card, notice, signal) {
  try {
    for await (const [name, data] of eventsOf(response)) {
      signal.throwIfAborted();
      notice.reset();
      for (const piece of turn.take(name, data)) card.write(piece);
      if (name === "prompt") {
        previousPrompt = data;
        select(turn);
      }
    }
  } catch {
    // A broken stream and one that ends early are reported alike.
  }
  if (!turn.output && !signal.aborted) turn.failure ||= "The connection to the gateway was lost during the turn.";
  turn.isOver = true;
}

/** The focus is not taken from someone who has gone on to something else, and no keyboard pops up over the reply. */
function focusNextBox() {
  const idle = [document.body, $("send"), $("stop"), $("again"), ...($("message").value ? [] : [$("message")])];
  if (!idle.includes(document.activeElement) || matchMedia("(pointer: coarse)").matches) return;
  (firstResultBox() ?? $("message")).focus({ preventScroll: true });
}

/** The buttons keep their places, so that the second half of a double click can't land on Stop. */
function setRunning(controller) {
  running = controller;
  $("stop").disabled = !running;
  $("send").disabled = Boolean(running);
  $("again").disabled = Boolean(running) || !turns.length;
}

/** Results that were typed go with the message. */
function sendMessage() {
  const content = $("message").value;
  if (running || !content.trim()) return;
  const missing = openResults().filter(({ text }) => !text);
  const names = missing.map(({ name }) => name).join(", ");
  if (names && !confirm(`There is no result for ${names}. Send the message and leave that unanswered?`)) return;
  const results = openResults().filter(({ text }) => text);
  run([...results.map(resultMessage), { role: "user", content }], { onAccepted: () => clearMessage(content) });
}

function clearMessage(sent) {
  if ($("message").value !== sent) return;
  $("message").value = "";
  saveDraft("message", "");
}

function newChat() {
  running?.abort();
  previousPrompt = null;
  clearTurns();
  askForResults([]);
  clearProblem();
  setRunning(null);
  $("message").focus();
}

export function setUpChat() {
  keepDraftOf($("message"));
  askForResults([]);
  onSubmit($("composer"), sendMessage);
  onEnter($("message"), sendMessage);
  onSubmit($("results"), () => run(openResults().map(resultMessage)));
  onClick($("again"), () => run(turns.at(-1).inputs, { rival: turns.at(-1) }));
  onClick($("stop"), () => running?.abort());
  onClick($("new-chat"), newChat);
  addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && running?.abort());
}
