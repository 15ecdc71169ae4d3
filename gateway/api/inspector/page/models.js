// The list of models, which follows the gateway's.

import { $ } from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { callGateway } from "./gateway.js";
import { showProblem } from "./problem.js";
import { WaitNotice } from "./wait-notice.js";

/** For when the user is waiting for the list: a delay or a failure is shown. */
export async function loadModels() {
  const notice = new WaitNotice();
  await fetchModels({ asksForKey: true }).catch(showProblem);
  notice.stop();
}

/** Fetches the list in the background. If the chosen model is gone, gives a sentence that says so. */
export function refreshModels() {
  return fetchModels({ asksForKey: false }).catch(() => "");
}

async function fetchModels(options) {
  const { data } = await (await callGateway("v1/models", options)).json();
  const list = $("model");
  const chosen = list.value || loadDraft("model");
  list.replaceChildren(...data.map(({ id }) => new Option(id, id, false, id === chosen)));
  if (!chosen || !list.value || list.value === chosen) return "";
  saveDraft("model", list.value);
  return ($("model-note").textContent = `The gateway no longer serves ${chosen}, so Model is now ${list.value}.`);
}

$("model").addEventListener("input", () => {
  saveDraft("model", $("model").value);
  $("model-note").textContent = "";
});
// Someone who comes back to the page may have restarted the gateway.
addEventListener("focus", refreshModels);
