// The Request panel, and the request body that it stands for.

import { $, element, onClick } from "./dom.js";
import { keepDraftOf } from "./drafts.js";
import { addExampleTool, useExampleFormat } from "./examples.js";
import { JsonEditor } from "./json-editor.js";
import { objectSource } from "./json.js";
import { Problem } from "./problem.js";
import { checkFormat, checkObject, checkTools } from "./shapes.js";

const CONTROL_OF_FIELD = { model: "Model", reasoning_effort: "Effort", tools: "Tools", response_format: "Format" };
// The gateway reads these only when there is no reasoning_effort.
const OTHER_EFFORT_FIELDS = [
  ["reasoning", "effort"],
  ["reasoning", "enabled"],
  ["chat_template_kwargs", "reasoning_effort"],
  ["chat_template_kwargs", "enable_thinking"],
];

const tools = new JsonEditor("tools", checkTools);
const format = new JsonEditor("format", checkFormat);
const otherFields = new JsonEditor("other-fields", checkObject);

/** The body's JSON. It is put together as text, so that the JSON boxes are sent exactly as typed. */
export function requestBody(messages) {
  const system = $("system").value.trim() ? [{ role: "system", content: $("system").value }] : [];
  const chosen = (id) => $(id).value && JSON.stringify($(id).value);
  const fields = [
    ["model", chosen("model")],
    ["reasoning_effort", chosen("effort")],
    ["tools", validJson(tools)?.source],
    ["response_format", validJson(format)?.source],
    ...(validJson(otherFields)?.members ?? []),
    ["messages", JSON.stringify([...system, ...messages], null, 2)],
    ["stream", "true"],
  ];
  // Of two fields with one name, the later wins.
  return objectSource(new Map(fields.filter(([, source]) => source)));
}

function validJson(editor) {
  const { json, problem } = editor.read();
  if (!problem) return json;
  editor.goToProblem();
  const isCorrected = () => !editor.read().problem;
  throw new Problem(`Nothing was sent: correct “${editor.label}” first.`, { isCorrected });
}

/** A sentence for each of the other fields that the page also sets. */
function* conflicts(fields) {
  for (const [name, control] of Object.entries(CONTROL_OF_FIELD)) {
    if (name in fields) yield `${name} here wins over ${control}.`;
  }
  for (const [group, name] of OTHER_EFFORT_FIELDS) {
    const isBeaten = $("effort").value && !("reasoning_effort" in fields) && fields[group]?.[name] !== undefined;
    if (isBeaten) yield `Effort wins over ${group}.${name} here, unless it is “default”.`;
  }
  if ("messages" in fields) yield "messages here is not sent: the system prompt and the conversation win.";
  if ("stream" in fields && fields.stream !== true) yield "stream here is not sent: the page always streams.";
}

function showConflicts() {
  const sentences = [...conflicts(otherFields.read().json?.value ?? {})];
  $("conflicts").replaceChildren(...sentences.map((sentence) => element("p", "", sentence)));
}

export function setUpSettings() {
  for (const id of ["effort", "system", "tools", "format", "other-fields"]) keepDraftOf($(id));
  for (const id of ["effort", "other-fields"]) $(id).addEventListener("input", showConflicts);
  showConflicts();
  onClick($("tools-example"), () => addExampleTool(tools));
  onClick($("format-example"), () => useExampleFormat(format));
  // At this width the style sheet has no column to spare for the panel.
  const narrow = matchMedia("(max-width: 1100px)");
  narrow.onchange = () => ($("settings").open = !narrow.matches);
  narrow.onchange();
}
