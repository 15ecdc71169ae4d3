"""Each feature at a usual size and at ten times that. The cost a unit stays level if the work grows with the input."""

import contextlib
import statistics

from benchmarks.inputs.texts import Texts
from benchmarks.report import figure, table
from benchmarks.rig import site
from benchmarks.rig.runs import recorded
from benchmarks.width.cases import WORKLOADS
from benchmarks.width.features import Run

_FACTOR = 10
# A ratio up to this is noise.
_LEVEL = 1.15


async def run(names, options):
    rows, texts = [], Texts()
    for setup in dict.fromkeys(WORKLOADS[name].setup for name in names):
        client = None
        async with contextlib.AsyncExitStack() as stack:
            for name in (name for name in names if WORKLOADS[name].setup == setup):
                with recorded(rows, workload=name) as row:
                    client = client or await stack.enter_async_context(site.gateway(options.command, setup))
                    row |= await _measure(client, texts, WORKLOADS[name], options)
    return sorted(rows, key=lambda row: names.index(row["workload"]))


async def _measure(client, texts, case, options):
    async def once(size, requests):
        try:
            sample, units = await case.feature(Run(client, texts, size, options.times(requests)))
        finally:
            await client.hang_up()
        count = len(sample.replies)
        costs = {"us_a_unit": sample.cpu / units * 1e6, "ms_a_request": sample.cpu / count * 1e3}
        return {"size": size, **costs, "wall_ms_a_request": sample.wall / count * 1e3, **sample.details}

    await once(case.size, case.requests)
    usual, large = [], []
    # In turns, so that a drift of the machine does not look like growth.
    for _ in range(options.repeats):
        usual.append(await once(case.size, case.requests * 4))
        large.append(await once(case.size * _FACTOR, case.requests))
    usual, large = _median(usual), _median(large)
    return {"unit": case.unit, "usual": usual, "large": large, "ratio": large["us_a_unit"] / usual["us_a_unit"]}


def _median(runs):
    costs = [each["us_a_unit"] for each in runs]
    return runs[costs.index(statistics.median_low(costs))] | {"runs": costs}


def markdown(rows):
    head = ["Workload", "Size", "ms a request", "Ten times", "Unit", "µs a unit", "Ten times", "Ratio"]
    return table(head, [_line(row) for row in rows])


def _line(row):
    case = WORKLOADS[row["workload"]]
    line = [f"`{row['workload']}`", f"{case.size:,} {case.size_of}"]
    if "failed" in row:
        return [*line, "failed", *[""] * 5]
    requests, units = ([figure(row[size][key]) for size in ("usual", "large")] for key in ("ms_a_request", "us_a_unit"))
    ratio = f"{row['ratio']:.2f}"
    return [*line, *requests, case.unit, *units, f"**{ratio}**" if row["ratio"] > _LEVEL else ratio]
