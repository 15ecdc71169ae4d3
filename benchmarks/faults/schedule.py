"""The faults of one round. Those of the engines overlap with those of the replicas and the database."""

import asyncio
import sys
import time

_MOST_STALLS = 15


class Schedule:
    def __init__(self, cluster, load, scale, figures):
        self._cluster = cluster
        self._load = load
        self._scale = scale
        self._figures = figures
        self._recoveries = [0.0, 0.0]
        self._start = time.monotonic()

    async def run_round(self):
        start, length = time.monotonic(), self._scale.round_seconds

        async def at(share):
            await asyncio.sleep(start + share * length - time.monotonic())

        async def engines():
            for share, fault in ((0.2, "kill"), (0.45, "freeze"), (0.75, "wedge")):
                await at(share)
                await self._outlast_earlier_faults()
                await self._inflict(fault, self._strike_engine(fault))

        async def others():
            await at(0.3)
            await self._inflict("drain", asyncio.to_thread(self._cluster.replace_replica))
            await at(0.75)
            await self._inflict("database restart", self._restart_database())

        await asyncio.gather(engines(), others(), at(1))

    async def _inflict(self, name, fault):
        """`fault` returns how many open requests it met."""
        began = time.monotonic() - self._start
        met = await fault
        self._figures.faults[name] += met > 0
        print(f"{began:5.0f} to {time.monotonic() - self._start:3.0f} s: {name}, {met} open", file=sys.stderr)

    async def _outlast_earlier_faults(self):
        """The gateway gives up a request that has lost three engines."""
        while min(self._load.open.values(), default=time.monotonic()) < self._recoveries[-2]:
            await asyncio.sleep(0.1)

    async def _strike_engine(self, fault):
        cluster = self._cluster
        loads = {engine: await asyncio.to_thread(cluster.open_replies, engine) for engine in cluster.engines}
        victim = max(loads, key=loads.get)
        await asyncio.to_thread(getattr(victim, fault))
        # It stays broken until its replies have left, so that none ends right by sitting the fault out.
        deadline = time.monotonic() + _MOST_STALLS * self._scale.stall_seconds
        while await asyncio.to_thread(cluster.open_replies, victim):
            if time.monotonic() > deadline:
                self._figures.errors[f"replies stayed on an engine after a {fault}"] += 1
                break
            await asyncio.sleep(0.25)
        await asyncio.to_thread(victim.recover)
        self._recoveries.append(time.monotonic())
        return loads[victim]

    async def _restart_database(self):
        postgres, open_requests = self._cluster.postgres, len(self._load.open)
        await asyncio.to_thread(postgres.stop)
        try:
            await asyncio.sleep(self._scale.outage_seconds)
        finally:
            await asyncio.to_thread(postgres.start)
        return open_requests
