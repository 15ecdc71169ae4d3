"""One run: start everything, keep the load up through the rounds of faults, and read the store back."""

import asyncio
import itertools
import time
from dataclasses import dataclass

import aiohttp
import uvloop

from benchmarks.faults.cluster import Cluster
from benchmarks.faults.figures import Figures
from benchmarks.faults.load import Load
from benchmarks.faults.schedule import Schedule
from harness.engine.process import allow_many_files


@dataclass(frozen=True)
class Scale:
    streams: int = 1000
    rounds: int = 5
    round_seconds: float = 120
    # A reply has some 70 tokens, and takes 17 s.
    words: int = 30
    seconds_a_token: float = 0.25
    ramp_seconds: float = 10
    stall_seconds: float = 5
    outage_seconds: float = 5
    background_share: float = 0.04


# Two rounds, since memory is measured from the end of the first.
QUICK = Scale(
    streams=48,
    rounds=2,
    round_seconds=5,
    words=20,
    seconds_a_token=0.02,
    ramp_seconds=1,
    stall_seconds=2,
    outage_seconds=2,
    background_share=0.25,
)


def run(postgres, scale):
    allow_many_files()
    figures = Figures()
    with Cluster(postgres, scale, figures) as cluster:
        cluster.start()
        uvloop.run(_drive(cluster, scale, figures))
    return figures


async def _drive(cluster, scale, figures):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(cluster.steady.url, connector=connector, timeout=timeout) as http:
        load = Load(http, cluster, scale, figures)
        schedule = Schedule(cluster, load, scale, figures)
        await load.measure_prompt()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(load.run())
            tasks.create_task(_sample(cluster, load, scale, figures))
            for _ in range(scale.rounds):
                await schedule.run_round()
                figures.megabytes_by_round.append(cluster.megabytes())
            load.is_stopping = True
        await load.read_back()


async def _sample(cluster, load, scale, figures):
    start = time.monotonic()
    for second in itertools.count(1):
        await asyncio.sleep(start + second - time.monotonic())
        if second % 60 == 0:
            figures.megabytes_by_minute.append(cluster.megabytes())
        if load.is_stopping:
            return
        if second > scale.ramp_seconds:
            figures.open_requests.append(len(load.open))
