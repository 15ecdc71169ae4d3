// Says how long the page has waited, and whether the gateway or its engine is down.

import { $ } from "./dom.js";
import { urlOf } from "./gateway.js";

const NOTICE_AFTER_MS = 3000;
const PROBE_TIMEOUT_MS = 3000;
const PROBE_INTERVAL_MS = 5000;

const GATEWAY_DOWN = "The gateway does not answer.";
const ENGINE_DOWN = "The gateway answers, but no engine does.";
const DRAINING = "The gateway is shutting down.";
const ALL_UP = "The gateway and an engine pass their health checks, so the request may be queued or the engine busy.";

let active = null;

/** Watches one request, from its creation until `stop`. The page has one notice, so a newer request takes it over. */
export class WaitNotice {
  #timer = setInterval(() => this.#tick(), 1000);
  #heardAt = performance.now();
  #probe = null;
  #cause = "";

  constructor() {
    active?.stop();
    active = this;
  }

  /** The request has made progress, so the wait starts over. */
  reset() {
    this.#heardAt = performance.now();
    if (!this.#probe) return;
    this.#probe.abort();
    [this.#probe, this.#cause] = [null, ""];
    $("waiting").hidden = true;
  }

  stop() {
    clearInterval(this.#timer);
    this.reset();
  }

  #tick() {
    const waited = performance.now() - this.#heardAt;
    if (waited < NOTICE_AFTER_MS) return;
    if (!this.#probe || this.#probe.isStale) this.#probe = new HealthProbe();
    this.#cause = this.#probe.finding ?? this.#cause;
    $("waiting").hidden = false;
    $("waited").textContent = `Waiting for ${duration(waited)}.`;
    // A screen reader would repeat the cause each time it is set.
    if ($("wait-cause").textContent !== this.#cause) $("wait-cause").textContent = this.#cause;
  }
}

/** Asks /health and then /ready. It never gives up on one, so a late answer still corrects the finding. */
class HealthProbe {
  #controller = new AbortController();
  #since = performance.now();
  #findingIfSilent = GATEWAY_DOWN;
  #result = null;

  constructor() {
    this.#ask()
      .catch(() => GATEWAY_DOWN)
      .then((result) => ([this.#result, this.#since] = [result, performance.now()]));
  }

  /** Null while it is too early to tell. */
  get finding() {
    return this.#result ?? (performance.now() - this.#since >= PROBE_TIMEOUT_MS ? this.#findingIfSilent : null);
  }

  get isStale() {
    return this.#result !== null && performance.now() - this.#since >= PROBE_INTERVAL_MS;
  }

  abort() {
    this.#controller.abort();
  }

  async #ask() {
    const get = (path) => fetch(urlOf(path), { cache: "no-store", signal: this.#controller.signal });
    // A proxy answers for a gateway that is down.
    if ((await get("health")).status >= 500) return GATEWAY_DOWN;
    [this.#findingIfSilent, this.#since] = [ENGINE_DOWN, performance.now()];
    const ready = await get("ready");
    if (ready.ok) return ALL_UP;
    const body = await ready.json().catch(() => null);
    return { engine_unavailable: ENGINE_DOWN, shutting_down: DRAINING }[body?.error?.code] ?? "";
  }
}

function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  return seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}
