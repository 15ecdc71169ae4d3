"""An adapter by itself, in front of a scripted engine."""

import asyncio
from contextlib import aclosing

from gateway.core.counters import SharedCounters
from gateway.core.options import Sampling
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch, Description, Generation
from gateway.engines.batching import LoadGauge
from gateway.engines.detection import ADAPTERS
from gateway.engines.timeouts import Timeouts
from gateway.engines.traffic import Traffic
from gateway.engines.transport import Transport


def generate(engine, kind, reply, prompt=(1, 2), is_lora=False, **sampling):
    """All batches of the reply as one."""

    async def run():
        whole, counters = Batch(), SharedCounters()
        traffic = Traffic(counters.counter("load"), counters.counter("steps"), LoadGauge(), Timeouts())
        async with aclosing(Transport(engine.url, Timeouts())) as transport:
            adapter = ADAPTERS[kind](transport, Description("tiny", 256, is_lora=is_lora), traffic, counters)
            async for batch in adapter.generate(Generation(PackedIds.of(prompt), 60, Sampling(**sampling))):
                whole.ids += batch.ids
                whole.count += batch.count
                whole.logprobs += batch.logprobs
                for field in ("cached", "finish"):
                    setattr(whole, field, getattr(batch, field) or getattr(whole, field))
        return whole

    engine.say(reply)
    return asyncio.run(run())
