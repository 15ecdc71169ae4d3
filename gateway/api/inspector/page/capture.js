// Finds a captured request by its id, and shows it in the inspection panel.

import { select } from "./conversation.js";
import { $, element, linkButton, onSubmit } from "./dom.js";
import { callGateway } from "./gateway.js";
import { inspect } from "./inspection.js";

let lookups = 0;

export function setUpCaptureSearch() {
  // An id that is copied from a log line may bring its quotes along.
  onSubmit($("find"), () => showCapture({ id: $("find-id").value.replace(/[\s"',]/g, ""), match: 0, turn: 0 }));
  $("find-id").oninput = () => ($("find-problem").textContent = "");
}

async function showCapture(query) {
  const lookup = ++lookups;
  $("find-problem").textContent = "";
  try {
    const capture = await (await callGateway(`v1/harmony/capture?${new URLSearchParams(query)}`)).json();
    if (lookup !== lookups) return;
    const { prompt, output } = capture;
    select(null);
    inspect({ title: "Capture", prompt, output, details: detailNodes(capture, query), wasRefused: !prompt });
    $("inspection").scrollIntoView({ block: "nearest" });
  } catch (problem) {
    if (lookup === lookups) $("find-problem").textContent = problem.message;
  }
}

function detailNodes(capture, query) {
  const { request_id, reply_id, time, key, model, status, error } = capture;
  const facts = [new Date(time * 1000).toISOString(), key && `key ${key}`, model, `HTTP ${status}`, request_id, reply_id];
  return [
    element("p", "note", facts.filter(Boolean).join(" · ")),
    element("p", "problem", ...(error ? [`${error.code}: ${error.message}`] : [])),
    pager("request with this id", query.match, capture.matches, (match) => showCapture({ ...query, match, turn: 0 })),
    pager("turn", query.turn, capture.turns, (turn) => showCapture({ ...query, turn })),
  ];
}

function pager(noun, at, total, show) {
  if (total < 2) return "";
  const next = linkButton(`Next ${noun}`, () => show((at + 1) % total));
  return element("p", "note", `${noun[0].toUpperCase()}${noun.slice(1)}: ${at + 1} of ${total}. `, next);
}
