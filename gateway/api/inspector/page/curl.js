// Copy as curl.

import { $ } from "./dom.js";
import { urlOf } from "./gateway.js";

/** The body goes in a quoted here-document: a shell expands nothing there, and it may be longer than an argument. */
function curlCommand(request) {
  const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  // JSON lets these controls through, and a terminal acts on them. A tab can only be indentation.
  const body = request.replace(/[\x7f-\x9f]/g, escaped).replaceAll("\t", "  ");
  return [
    `curl -sSN '${urlOf("v1/chat/completions").replaceAll("'", "%27")}' \\`,
    '  -H "Authorization: Bearer $GATEWAY_API_KEY" \\',
    "  -H 'Content-Type: application/json' \\",
    "  --data-binary @- <<'JSON'",
    body,
    "JSON\n",
  ].join("\n");
}

/** Points the button at a request's JSON. Without one, the button is off. */
export function offerCurl(request) {
  $("copy").disabled = !request;
  $("copy").onclick = () => copy(curlCommand(request));
  $("command").hidden = true;
  $("copied").textContent = "";
}

async function copy(command) {
  let copied = true;
  try {
    await navigator.clipboard.writeText(command);
  } catch {
    // Browsers keep navigator.clipboard from plain http, except on localhost.
    Object.assign($("command"), { value: command, hidden: false }).focus();
    $("command").select();
    copied = $("command").hidden = document.execCommand("copy");
    if (copied) $("copy").focus();
  }
  $("copied").textContent = copied ? "Copied" : "Copy it from the box below";
}
