"""What one request carries through the layers."""

import asyncio
from collections.abc import Hashable
from contextlib import ExitStack

from msgspec import Struct, field

from gateway.core.caller import Caller
from gateway.core.events import Usage
from gateway.core.stats import RequestStats


class UsageMeter(Struct):
    """Adds up the tokens of a request's generations, while they run. Those that share a prompt count it once."""

    _by_prompt: dict[Hashable, list[Usage]] = {}

    def watch(self, prompt: Hashable, usage: Usage) -> None:
        self._by_prompt.setdefault(prompt, []).append(usage)

    def refund_if_unserved(self, prompt: Hashable, usage: Usage) -> None:
        """A generation that failed before its first token costs nothing."""
        if not usage.completion:
            self._by_prompt[prompt] = [other for other in self._by_prompt[prompt] if other is not usage]

    def total(self) -> Usage:
        total = Usage()
        for usages in filter(None, self._by_prompt.values()):
            total.prompt += usages[0].prompt
            total.cached += usages[0].cached
            for usage in usages:
                total.completion += usage.completion
                total.reasoning += usage.reasoning
        return total


class RequestContext(Struct):
    """Holds a request's caller, its usage, and what must be given back when it ends."""

    caller: Caller = Caller()
    stats: RequestStats = field(default_factory=RequestStats)
    meter: UsageMeter = field(default_factory=UsageMeter)
    resources: ExitStack = field(default_factory=ExitStack)
    # Nobody waits for it, so it takes only spare capacity.
    is_background: bool = False
    # Trying the request again would run them again.
    ran_tools: bool = False
    # Work that outlives the request, and keeps its resources.
    job: asyncio.Task[None] | None = None
    _turns: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def let_others_run(self) -> None:
        """For after heavy work. The request's tasks take turns, or one pass of the loop would hold a piece of each."""
        async with self._turns:
            await asyncio.sleep(0)

    def close(self) -> None:
        if self.job:
            self.job.add_done_callback(lambda _: self.resources.close())
        else:
            self.resources.close()
