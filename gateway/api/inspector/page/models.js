// The list of models, which follows the gateway's.

import { $ } from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { callGateway } from "./gateway.js";
import { clearProblem, Problem, showProblem } from "./problem.js";
import { WaitNotice } from "./wait-notice.js";

let loadFailure = null;

/** For when the user is waiting for the list: a delay or a failure is shown. */
export async function loadModels() {
  const notice = new WaitNotice();
  await fetchModels({ asksForKey: true }).catch((error) => showProblem((loadFailure = error)));
  notice.stop();
}

/** Fetches the list in the background, and says so only if the chosen model is gone. */
export function refreshModels() {
  return fetchModels({ asksForKey: false }).catch(() => {});
}

async function fetchModels(options) {
  const { data } = await (await callGateway("v1/models", options)).json();
  const list = $("model");
  const chosen = list.value || loadDraft("model");
  list.replaceChildren(...data.map(({ id }) => new Option(id, id, false, id === chosen)));
  clearProblem(loadFailure);
  if (!chosen || !list.value || list.value === chosen) return;
  const replacement = list.value;
  saveDraft("model", replacement);
  const message = `The gateway no longer serves ${chosen}. The next request goes to ${replacement}.`;
  showProblem(new Problem(message, { isCorrected: () => list.value !== replacement }));
}

$("model").addEventListener("input", () => saveDraft("model", $("model").value));
// Someone who comes back to the page may have restarted the gateway.
addEventListener("focus", refreshModels);
