// Text from a model or a server enters the page only as text nodes. Nothing here parses HTML.

const EXAMPLE_TOOL = {
  type: "function",
  function: {
    name: "get_weather",
    description: "Weather now.",
    strict: true,
    parameters: {
      type: "object",
      properties: { city: { type: "string" } },
      required: ["city"],
      additionalProperties: false,
    },
  },
};
const EXAMPLE_FORMAT = {
  type: "json_schema",
  json_schema: {
    name: "reply",
    strict: true,
    schema: {
      type: "object",
      properties: { answer: { type: "string" }, sure: { type: "boolean" } },
      required: ["answer", "sure"],
      additionalProperties: false,
    },
  },
};

const CHANNEL_NAME = /^\s*(analysis|commentary|final)/;
const BLOCK_CHARS = 4000;
const CROWD_OF_MESSAGES = 100;
const PLACES_OF_A_REPAIR = 8;
// A proxy may serve the gateway under a path.
const API = new URL("v1/", location.origin + location.pathname).href;

const turns = [];
let selected = null;
// The AbortController of the request under way.
let running = null;
let key = "";
let isFollowing = true;

// Elements

const $ = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function linkButton(text, onclick) {
  return Object.assign(element("button", "link", text), { type: "button", onclick });
}

/** Text in blocks, so that a browser lays out only those in view, and only the last one as the text grows. */
class Flow {
  node = element("div", "flow");
  #block = null;
  #length = 0;

  static of(text) {
    const flow = new Flow();
    flow.write(text);
    return flow.node;
  }

  write(text, className) {
    while (text) {
      this.#block ??= this.node.appendChild(element("div"));
      const cut = this.#cutIn(text);
      // A marker stays whole.
      const piece = cut && !className?.includes("marker") ? text.slice(0, cut) : text;
      if (className) this.#block.append(element("span", className, piece));
      else if (this.#block.lastChild instanceof Text) this.#block.lastChild.appendData(piece);
      else this.#block.append(piece);
      this.#length += piece.length;
      text = text.slice(piece.length);
      if (cut) {
        this.#block.className = "full";
        [this.#block, this.#length] = [null, 0];
      }
    }
  }

  /** Where the block ends, or 0. A cut is unseen after a line break; a very long line is cut after a word. */
  #cutIn(text) {
    for (const [blocks, border] of [[1, /\n/], [2, / /], [3, /[^\ud800-\udbff]/]]) {
      const from = Math.max(0, blocks * BLOCK_CHARS - this.#length);
      const at = text.slice(from, from + BLOCK_CHARS).search(border);
      if (at >= 0) return from + at + 1;
    }
    return 0;
  }
}

// The gateway

class Refusal extends Error {}

async function call(path, options = {}) {
  // A header is bytes, and fetch takes one character for each.
  const bearer = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${bearer}` }) };
  const response = await fetch(API + path, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  if (response.status === 401) {
    askForKey(key ? "The gateway refused that key." : "This gateway needs a key. The page forgets it when you leave.");
    throw new Refusal("Enter an API key above to go on.");
  }
  const body = await response.json().catch(() => null);
  throw new Refusal(`HTTP ${response.status}: ${body?.error?.message ?? response.statusText}`);
}

function report(error) {
  $("problem").textContent = error instanceof Refusal ? error.message : `The gateway did not answer: ${error.message}`;
}

/** Server-sent events as [name, data], in one list for each read. */
async function* eventBatches(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, name] = ["", ""];
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    const events = [];
    for (const line of lines) {
      if (line.startsWith("event: ")) name = line.slice(7);
      else if (line.startsWith("data: {")) events.push([name, JSON.parse(line.slice(6))]);
      else if (!line) name = "";
    }
    yield events;
  }
}

async function loadModels() {
  try {
    const { data } = await (await call("models")).json();
    const chosen = $("model").value;
    $("model").replaceChildren(...data.map(({ id }) => new Option(id, id, false, id === chosen)));
    return true;
  } catch (error) {
    report(error);
    return false;
  }
}

function askForKey(reason) {
  $("key-form").hidden = false;
  $("key-note").textContent = reason;
  $("key").focus();
}

async function useKey() {
  key = $("key").value.trim();
  $("key").value = $("problem").textContent = "";
  $("key-form").hidden = true;
  $("change-key").hidden = false;
  if (await loadModels()) $("message").focus();
}

// The request

/** Says under a JSON editor what is wrong with it. */
function checked(id) {
  const shape = id === "tools" ? "array" : "object";
  let [value, problem] = [undefined, ""];
  try {
    if ($(id).value.trim()) value = JSON.parse($(id).value);
    const found = Array.isArray(value) ? "array" : value && typeof value;
    if (value !== undefined && found !== shape) problem = `It must be a JSON ${shape}.`;
  } catch (error) {
    problem = `This is not valid JSON. ${error.message}`;
  }
  $(`${id}-problem`).textContent = problem;
  $(id).setAttribute("aria-invalid", Boolean(problem));
  return { value, problem };
}

/** Undefined for an empty editor. */
function edited(id) {
  const { value, problem } = checked(id);
  if (!problem) return value;
  $("settings").open = true;
  $(id).focus();
  throw new Refusal(`Nothing was sent: correct “${$(id).labels[0].textContent}” first.`);
}

function requestFor(messages) {
  const system = $("system").value.trim() ? [{ role: "system", content: $("system").value }] : [];
  const fields = {
    model: $("model").value || undefined,
    reasoning_effort: $("effort").value || undefined,
    tools: edited("tools"),
    response_format: edited("format"),
  };
  return { ...fields, ...edited("more"), messages: [...system, ...messages], stream: true };
}

function fill(id, value) {
  // Objects and arrays that are short stay on one line.
  const onOneLine = (group) => (group.replace(/\s+/g, " ").length < 30 ? group.replace(/\n */g, " ") : group);
  $(id).value = JSON.stringify(value, null, 1).replace(/[[{]\n[^[\]{}]*\n *[\]}]/g, onOneLine);
  checked(id);
}

function addExampleTool() {
  const { value: tools = [], problem } = checked("tools");
  if (problem || tools.some((tool) => tool?.function?.name === EXAMPLE_TOOL.function.name)) return;
  fill("tools", [...tools, EXAMPLE_TOOL]);
}

/** The body goes in a quoted here-document: a shell expands nothing there, and it may be longer than an argument. */
function curlFor(request) {
  const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  // JSON lets these controls through, and a terminal acts on them.
  const body = JSON.stringify(request, null, 2).replace(/[\x7f-\x9f]/g, escaped);
  return [
    `curl -sSN '${API.replaceAll("'", "%27")}chat/completions' \\`,
    '  -H "Authorization: Bearer $GATEWAY_API_KEY" \\',
    "  -H 'Content-Type: application/json' \\",
    "  --data-binary @- <<'JSON'",
    body,
    "JSON\n",
  ].join("\n");
}

async function copyCurl() {
  const command = curlFor(selected.request);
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

// The conversation

/** One request: the messages that it added, the reply, and what the gateway showed of it. */
class Turn {
  prompt = null;
  output = null;
  finish = null;
  isOver = false;
  #texts = {};
  #calls = [];
  #flows = new Map();
  #failure = element("p", "problem");
  #reply = element("div", "reply");
  #state = element("span", "note", "Waiting for the model…");
  #results = null;

  constructor(inputs, request) {
    Object.assign(this, { inputs, request, title: `Turn ${turns.length + 1}` });
    this.button = linkButton(this.title);
    this.button.setAttribute("aria-label", `Inspect ${this.title.toLowerCase()}`);
    this.#failure.setAttribute("role", "alert");
    const bar = element("div", "bar", this.button, this.#state);
    this.node = element("article", "turn", bar, ...inputs.map(inputNode), this.#reply, this.#failure);
    this.node.onclick = () => selected === this || select(this);
  }

  /** A call that was broken off can't be answered, so it is left out. */
  get calls() {
    return this.finish === "tool_calls" ? this.#calls : [];
  }

  get messages() {
    const reply = { ...this.#texts, ...(this.calls.length && { tool_calls: this.calls }) };
    return Object.keys(reply).length ? [...this.inputs, { role: "assistant", content: null, ...reply }] : this.inputs;
  }

  async read(response, signal) {
    try {
      for await (const events of eventBatches(response)) {
        for (const [name, data] of events) this.#take(name, data);
      }
      if (!this.output) this.#failure.textContent ||= "The stream ended before the turn did.";
    } catch (error) {
      if (!signal.aborted) this.#failure.textContent ||= `The stream broke off: ${error.message}`;
    }
    this.isOver = true;
    const ending = this.finish ? `finish: ${this.finish}` : signal.aborted ? "stopped" : "failed";
    const repairs = this.output?.repairs.length;
    this.#state.textContent = repairs ? `${count(repairs, "repair")} · ${ending}` : ending;
    $("status").textContent = `${this.title}, ${this.#state.textContent}`;
    if (selected === this) showOutput();
  }

  #take(name, data) {
    if (name === "prompt") {
      this.prompt = data;
      if (selected === this) showPrompt();
    } else if (name === "output") {
      this.output = data;
    } else if (data.error) {
      this.#failure.textContent = `${data.error.message} (${data.error.code ?? data.error.type})`;
    } else if (data.choices?.length) {
      this.#add(data.choices[0].delta);
      this.finish ??= data.choices[0].finish_reason;
    }
  }

  #add(delta) {
    for (const field of ["reasoning", "reasoning_content", "content"]) {
      if (!delta[field]) continue;
      this.#texts[field] = (this.#texts[field] ?? "") + delta[field];
      this.#show(field, delta[field], ...(field === "content" ? ["final", "Assistant"] : ["analysis", "Reasoning"]));
    }
    for (const { index, id, type, ...bodies } of delta.tool_calls ?? []) {
      const call = (this.#calls[index] ??= { id, type, [type]: { name: bodies[type].name } });
      const [body, field] = [call[call.type], call.type === "custom" ? "input" : "arguments"];
      const text = bodies[call.type][field];
      body[field] = (body[field] ?? "") + text;
      this.#show(index, text, "commentary", `Call to ${body.name}`);
    }
  }

  #show(place, text, channel, label) {
    if (!this.#flows.has(place)) {
      const [flow, folds] = [new Flow(), channel === "analysis"];
      const heading = element(folds ? "summary" : "div", "", label);
      const node = element(folds ? "details" : "div", `said ${channel}`, heading, flow.node);
      node.toggleAttribute("open", folds);
      this.#flows.set(place, flow);
      this.#reply.append(node);
      this.#state.textContent = "Writing…";
    }
    this.#flows.get(place).write(text);
  }

  askForResults() {
    const editors = this.calls.map(() => element("textarea", "code"));
    const labels = this.calls.map((call, at) => element("label", "", `Result of ${nameOf(call)}`, editors[at]));
    const send = element("button", "primary", editors.length > 1 ? "Send results" : "Send result");
    this.#results = this.node.appendChild(element("form", "results", ...labels, send));
    onSubmit(this.#results, () =>
      run(this.calls.map((call, at) => ({ role: "tool", tool_call_id: call.id, content: editors[at].value }))),
    );
    editors.forEach((editor, at) => onEnter(editor, () => (editors[at + 1] ? editors[at + 1].focus() : send.click())));
    return editors[0];
  }

  stopAsking() {
    this.#results?.remove();
  }
}

const nameOf = (call) => call[call.type].name;

function inputNode(message) {
  const call = turns.at(-1)?.calls.find(({ id }) => id === message.tool_call_id);
  const heading = element("div", "", call ? `Result of ${nameOf(call)}` : "You");
  return element("div", call ? "said result" : "said user", heading, Flow.of(message.content));
}

/** The page changes only once the gateway has taken the request, so a refusal loses nothing that was typed. */
async function run(inputs, { replacesLast = false, onTaken } = {}) {
  if (running) return;
  const earlier = replacesLast ? turns.slice(0, -1) : turns;
  const controller = new AbortController();
  $("problem").textContent = "";
  try {
    const request = requestFor([...earlier.flatMap((turn) => turn.messages), ...inputs]);
    setRunning(controller);
    const { signal } = controller;
    const response = await call("harmony/inspect", { method: "POST", body: JSON.stringify(request), signal });
    onTaken?.();
    if (replacesLast) turns.pop().node.remove();
    if (!$("model").length) loadModels();
    await play(new Turn(inputs, request), response, signal);
  } catch (error) {
    if (!controller.signal.aborted) report(error);
  } finally {
    if (running === controller) setRunning(null);
  }
}

async function play(turn, response, signal) {
  turns.at(-1)?.stopAsking();
  turns.push(turn);
  $("turns").append(turn.node);
  select(turn);
  follow(turn);
  await turn.read(response, signal);
  const next = turn.calls.length ? turn.askForResults() : $("message");
  // The focus is not taken from someone who has gone on to something else.
  const idlePlaces = [document.body, $("stop"), ...($("message").value ? [] : [$("message")])];
  if (idlePlaces.includes(document.activeElement)) next.focus({ preventScroll: true });
}

const isAtEnd = (pane) => pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
const scrollToEnd = (pane) => (pane.scrollTop = pane.scrollHeight);
const growth = new ResizeObserver(() => isFollowing && scrollToEnd($("turns")));

/** Keeps the end of a growing turn in view, until the reader scrolls up. */
function follow(turn) {
  const list = $("turns");
  let top = list.scrollTop;
  isFollowing = true;
  list.onscroll = () => {
    isFollowing = isAtEnd(list) || (isFollowing && list.scrollTop >= top);
    top = list.scrollTop;
  };
  growth.disconnect();
  growth.observe(turn.node);
}

function setRunning(controller) {
  running = controller;
  $("stop").hidden = !running;
  $("send").hidden = Boolean(running);
  $("again").disabled = Boolean(running) || !turns.length;
}

function sendMessage() {
  const content = $("message").value;
  const onTaken = () => $("message").value === content && ($("message").value = "");
  if (content.trim()) run([{ role: "user", content }], { onTaken });
}

function newChat() {
  running?.abort();
  turns.length = 0;
  $("turns").replaceChildren();
  $("problem").textContent = "";
  setRunning(null);
  select(null);
  $("message").focus();
}

// The selected turn

function select(turn) {
  selected = turn;
  for (const each of turns) {
    each.node.classList.toggle("selected", each === turn);
    each.button.setAttribute("aria-pressed", each === turn);
  }
  $("inspection-title").textContent = turn?.title ?? "Turn";
  $("copy").disabled = !turn;
  $("command").hidden = true;
  $("copied").textContent = "";
  showPrompt();
  showOutput();
}

function showPrompt() {
  showTranscript("prompt", selected?.prompt, selected ? "" : "Nothing was sent yet.");
  showSizes();
  // What is new in a prompt is at its end.
  scrollToEnd($("prompt"));
}

function showOutput() {
  const output = selected?.output;
  const wasAtEnd = isAtEnd($("prompt"));
  const note = selected?.isOver
    ? "The raw output comes at the end of a turn, and this one was broken off. To see an endless one, set max_tokens."
    : "It comes at the end of the turn.";
  showTranscript("output", output, selected ? note : "");
  $("figures").replaceChildren(...figuresOf(output));
  showSizes();
  $("repair-count").textContent = output ? output.repairs.length || "none" : "";
  $("repairs").replaceChildren(...repairNodes(output));
  // The output takes its room from the prompt.
  if (wasAtEnd) scrollToEnd($("prompt"));
}

function showSizes() {
  const { prompt, output } = selected ?? {};
  const size = (transcript, part) => (transcript ? count(transcript.tokens, "token") + (part ?? "") : "");
  $("prompt-size").textContent = size(prompt, output && `, ${number(output.usage.cached)} cached`);
  $("output-size").textContent = size(output, output && `, ${number(output.usage.reasoning)} of reasoning`);
}

function showTranscript(id, transcript, note) {
  const passages = document.createDocumentFragment();
  for (const message of transcript?.messages ?? []) passages.append(passageNode(message, transcript.token_ids));
  $(id).replaceChildren(transcript ? passages : element("p", "note", note));
  $(id).classList.toggle("crowded", transcript?.messages.length > CROWD_OF_MESSAGES);
}

function passageNode({ role, channel, start, tokens, parts }, ids) {
  const label = element("span", "", channel ? `${role} · ${channel}` : role);
  const node = element("div", "passage", element("div", "bar", label, count(tokens, "token")), coloured(parts));
  if ($("show-ids").checked) node.appendChild(Flow.of(ids.slice(start, start + tokens).join(" "))).classList.add("ids");
  return node;
}

/** The colour changes at each real marker, since a mangled message may hold several channels. */
function coloured(parts) {
  const flow = new Flow();
  let channel = "none";
  parts.forEach(({ text, is_marker }, at) => {
    if (!is_marker) {
      text.split(/(<\|\w+\|>)/).forEach((piece, odd) => flow.write(piece, odd % 2 ? `${channel} spelled` : channel));
      return;
    }
    if (text === "<|channel|>") channel = parts[at + 1]?.text.match(CHANNEL_NAME)?.[1] ?? "unknown";
    flow.write(text, `${channel} marker`);
    if (text === "<|end|>") channel = "none";
  });
  return flow.node;
}

function figuresOf(output) {
  if (!output) return [];
  const { timings, usage, restored_reasoning: restored } = output;
  const time = (ms) => ms !== null && (ms < 1000 ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : `${(ms / 1000).toFixed(2)} s`);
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
function repairNodes(output) {
  const kinds = {};
  for (const repair of output?.repairs ?? []) (kinds[repair.kind] ??= []).push(repair);
  return Object.entries(kinds).map(([kind, repairs]) => {
    const shown = repairs.slice(0, PLACES_OF_A_REPAIR);
    const places = shown.map(({ position }) => linkButton(`token ${position}`, () => goToToken(position)));
    const rest = repairs.length > shown.length ? ` and ${number(repairs.length - shown.length)} more` : "";
    const heading = element("div", "note", element("code", "", kind), ...places.flatMap((place) => [" ", place]), rest);
    return element("li", "", heading, repairs[0].note);
  });
}

function goToToken(position) {
  const passage = $("output").children[selected.output.messages.findLastIndex(({ start }) => start <= position)];
  if (passage) Object.assign(passage, { tabIndex: -1 }).focus();
}

// Wiring

function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}

function onEnter(editor, action) {
  editor.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    action();
  };
}

onSubmit($("key-form"), useKey);
onSubmit($("composer"), sendMessage);
onEnter($("message"), sendMessage);
$("again").onclick = () => run(turns.at(-1).inputs, { replacesLast: true });
$("stop").onclick = () => running?.abort();
$("new-chat").onclick = newChat;
$("change-key").onclick = () => askForKey("The page forgets it when you leave.");
$("copy").onclick = copyCurl;
$("show-ids").onchange = () => select(selected);
$("tools-example").onclick = addExampleTool;
$("format-example").onclick = () => fill("format", EXAMPLE_FORMAT);
for (const id of ["tools", "format", "more"]) {
  $(id).onchange = () => checked(id);
  // Half-typed JSON is no fault, but a fault that has been corrected is cleared at once.
  $(id).oninput = () => $(`${id}-problem`).textContent && checked(id);
}
addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && running?.abort());

// The style sheet stacks the settings above the conversation at this width.
const narrow = matchMedia("(max-width: 1100px)");
narrow.onchange = () => ($("settings").open = !narrow.matches);
narrow.onchange();
select(null);
loadModels();
