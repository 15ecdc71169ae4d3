// Requests to the gateway that serves this page.

import { askForKey, authorization } from "./api-key.js";
import { Problem } from "./problem.js";

/** A proxy may serve the gateway under a path. */
export const urlOf = (path) => new URL(path, location.origin + location.pathname).href;

/** Gives a successful response, or throws a Problem. */
export async function callGateway(path, { asksForKey = true, ...options } = {}) {
  const headers = { "content-type": "application/json", ...authorization() };
  const response = await fetch(urlOf(path), { ...options, headers, cache: "no-store" }).catch(() => {
    throw new Problem("The gateway can't be reached. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (asksForKey) askForKey();
    throw new Problem("The gateway needs an API key to go on.");
  }
  const { error } = (await response.json().catch(() => null)) ?? {};
  // Only the gateway can tell whether a request is right now, so any edit counts as a correction.
  const isCorrected = () => [400, 404, 413].includes(response.status);
  const message = `HTTP ${response.status}: ${error?.message ?? response.statusText}`;
  throw new Problem(message, { code: error?.code, isCorrected });
}

/** Server-sent events as [name, data]. Keep-alive comments and [DONE] are left out. */
export async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, name] = ["", ""];
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event: ")) name = line.slice(7);
      else if (line.startsWith("data: {")) yield [name, JSON.parse(line.slice(6))];
      else if (!line) name = "";
    }
  }
}
