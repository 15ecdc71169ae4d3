"""Runs the examinations, and tells the operator what each found."""

import itertools
import logging
import textwrap
import typing
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Protocol

from gateway.cli.doctor.probes import Finding, Probes
from gateway.cli.doctor.tool_loop import STEPS, steps_passed
from gateway.config import Settings
from gateway.core.counters import SharedCounters
from gateway.core.errors import GatewayError, StartError
from gateway.harmony.framing import CallHeader
from gateway.routing.backend import Backend
from gateway.routing.catalog import Model
from gateway.routing.fleet import Fleet
from gateway.routing.pool import Pool
from gateway.turn.service import TurnService


class Echo(Protocol):
    """Prints a part of the report, as `click.echo` does."""

    def __call__(self, message: str, *, nl: bool = True) -> None: ...


async def examine(settings: Settings, trials: int, echo: Echo) -> bool:
    """Whether the engine is fit."""
    if not (settings.backend or settings.models_with_engines):
        raise StartError("doctor needs --backend URL")
    # The report says the same.
    logging.getLogger("gateway").setLevel(logging.ERROR)
    fit = True
    async with aclosing(Fleet(settings, SharedCounters())) as fleet:
        for backend in fleet.backends:
            if len(fleet.backends) > 1:
                echo(backend.url)
            fit &= await _examine_one(backend, settings, trials, echo)
    echo("The engine is fit." if fit else "The engine is not fit.")
    return fit


async def _examine_one(backend: Backend, settings: Settings, trials: int, echo: Echo) -> bool:
    if not await _show("engine", lambda: _identify(backend), echo):
        return False
    # Each rank has its own prefix cache.
    backend = backend.on_first_rank()
    engine = await backend.engine()
    probes = Probes(engine, length_is_reported=backend.settings.context_length is None)
    checks = [probes.token_ids, probes.stop_ids, probes.context_length, probes.grammar, probes.prefix_cache]
    if engine.kind == "vllm":
        checks.append(probes.front_end)
    fit = True
    for probe in checks:
        fit &= await _show(probe.__name__.replace("_", " "), probe, echo)
    return await _show("tool loop", lambda: _compare_loops(backend, settings, trials, echo), echo) and fit


async def _show(name: str, probe: Callable[[], Awaitable[Finding]], echo: Echo) -> bool:
    echo(f"{name:<16}", nl=False)
    try:
        finding = await probe()
    except GatewayError as error:
        finding = Finding("FAIL", error.message, "Check the URL and key, and the engine's own log.")
    echo(f"{finding.grade:<6}{finding.text}")
    if finding.advice:
        echo(textwrap.indent(textwrap.fill(finding.advice, 90, break_on_hyphens=False), " " * 22))
    return finding.grade != "FAIL"


async def _identify(backend: Backend) -> Finding:
    engine = await backend.engine()
    return Finding(
        "ok", f"{engine.kind} {engine.description.version or '(version unknown)'}, {engine.description.model}"
    )


async def _compare_loops(backend: Backend, settings: Settings, trials: int, echo: Echo) -> Finding:
    echo(f"{trials} loops of {STEPS} steps for each set-up")
    model = Model("", (await backend.engine()).context_length, Pool("", [backend]))
    totals: dict[tuple[str, str], int] = {}
    for header, grammar in itertools.product(typing.get_args(CallHeader), ("envelope", "off")):
        setup = settings.model_copy(update={"call_header": header, "tool_grammar": grammar})
        turns = TurnService(setup, None, {})
        echo(f"  header {header:<16} grammar {grammar:<9}", nl=False)
        passed = []
        for _ in range(trials):
            passed.append(await steps_passed(turns, model))
            echo("." if passed[-1] == STEPS else "x", nl=False)
        totals[header, grammar] = sum(passed)
        echo(f"  {passed.count(STEPS) / trials:.0%} of loops, {sum(passed)} of {trials * STEPS} steps")
    echo(" " * 16, nl=False)
    best = max(totals, key=lambda setup: totals[setup])
    own = totals.get(
        (settings.call_header, settings.tool_grammar),
        totals["constrain" if settings.call_header == "as-written" else settings.call_header, "envelope"],
    )
    text = f"your set-up passed {own} of {trials * STEPS} steps"
    if own >= 0.9 * trials * STEPS:
        return Finding("ok", text)
    if totals[best] > own:
        advice = f"--call-header {best[0]} --tool-grammar {best[1]} did better. Confirm it with more --trials."
        return Finding("warn", text, advice)
    return Finding("warn", text, "No set-up did better. Check the weights and their quantisation.")
