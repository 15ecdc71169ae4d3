"""This gateway beside another version of it, closely enough to show a change of a few percent."""

import contextlib
import random
import statistics
from functools import partial

from benchmarks import compare, footprint
from benchmarks.inputs.texts import Texts
from benchmarks.report import figure, table
from benchmarks.rig import site
from benchmarks.rig.runs import recorded

# Two processes of one program differ by a few percent, however long they are measured.
_PROCESSES = 3
_ROUNDS = 8


async def _first_token(client, texts, is_light):
    waits = [await footprint.first_token_wait(client, texts) for _ in range(5 if is_light else 40)]
    return statistics.median(wait for wait, _ in waits), None


WORKLOADS = {
    **{f"baseline:{name}": (unit, workload) for name, (_, unit, workload) in compare.WORKLOADS.items()},
    "baseline:first_token": ("ms", _first_token),
}


async def run(names, options):
    if not options.baseline:
        return []
    rows, commands = [], {"baseline": options.baseline, "gateway": options.command}
    async with contextlib.AsyncExitStack() as stack:
        processes = [
            (version, await stack.enter_async_context(site.gateway(command)), Texts())
            for version, command in [*commands.items()] * (1 if options.quick else _PROCESSES)
        ]
        for name in names:
            unit, workload = WORKLOADS[name]
            with recorded(rows, workload=name, unit=unit) as row:
                measure = partial(workload, is_light=options.quick)
                _, *row["rounds"] = [await _round(processes, measure) for _ in range(1 + options.times(_ROUNDS))]
    return rows


async def _round(processes, measure):
    """Each version's mean. The machine's speed drifts, so only the figures of one round are compared."""
    values = {"baseline": [], "gateway": []}
    for version, client, texts in random.sample(processes, len(processes)):
        values[version].append((await measure(client, texts))[0])
    return {version: statistics.mean(each) for version, each in values.items()}


def markdown(rows):
    if not rows:
        return "It needs the other version's command: `--baseline CMD`."
    return table(["Workload", "Unit", "Baseline", "Gateway", "Ratio", "Lowest and highest"], [*map(_line, rows)])


def _line(row):
    if "failed" in row:
        return [f"`{row['workload']}`", row["unit"], "failed", "", "", ""]
    rounds = row["rounds"]
    medians = [figure(statistics.median(each[version] for each in rounds)) for version in ("baseline", "gateway")]
    ratios = sorted(each["gateway"] / each["baseline"] for each in rounds)
    spread = f"{ratios[0]:.2f}, {ratios[-1]:.2f}"
    return [f"`{row['workload']}`", row["unit"], *medians, f"{statistics.median(ratios):.2f}", spread]
