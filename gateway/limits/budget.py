"""A key's budget of tokens for the calendar month, which all workers and replicas share through the store."""

import asyncio
import datetime
import time
from functools import partial

from msgspec import Struct

from gateway.core.context import RequestContext, UsageMeter
from gateway.core.errors import BudgetSpent, StoreUnavailable
from gateway.core.tasks import SingleFlight
from gateway.store.usage import UsageRecord

_FRESH_SECONDS = 1
# How long a request waits for a newer sum, where there is an older one.
_WAIT_SECONDS = 0.1


class _Spending(Struct):
    """Holds what this worker knows of a key's month: the store's last sum, and its own requests since."""

    tokens: int = 0
    is_known: bool = False
    asked_at: float = float("-inf")
    failure: str = ""

    def add(self, meter: UsageMeter) -> None:
        usage = meter.total()
        self.tokens += usage.prompt + usage.completion


class MonthlyBudgets:
    """Refuses a key whose tokens are spent. A request that has been let in runs to its end."""

    def __init__(self, record: UsageRecord) -> None:
        self._record = record
        self._spendings: dict[tuple[str, datetime.date], _Spending] = {}
        self._reads: SingleFlight[None] = SingleFlight()

    async def check(self, context: RequestContext, budget: int) -> None:
        key, month = context.caller.name, datetime.datetime.now(datetime.UTC).date().replace(day=1)
        spending = self._spendings.setdefault((key, month), _Spending())
        if not spending.is_known or time.monotonic() - spending.asked_at > _FRESH_SECONDS:
            read = self._reads.run(partial(self._read, key, month, spending), (key, month))
            await asyncio.wait([asyncio.ensure_future(read)], timeout=_WAIT_SECONDS if spending.is_known else None)
        if not spending.is_known:
            raise StoreUnavailable(f"this key's budget can't be read ({spending.failure})")
        if spending.tokens >= budget:
            renewal = (month + datetime.timedelta(31)).replace(day=1)
            raise BudgetSpent(f"This key has spent its {budget} tokens for the month. It gets more on {renewal} (UTC).")
        context.resources.callback(spending.add, context.meter)

    async def _read(self, key: str, month: datetime.date, spending: _Spending) -> None:
        try:
            stored = await self._record.tokens_in_month(key, month)
            # The store may lack this worker's latest requests, and this worker the others'. Neither counts one twice.
            spending.tokens, spending.is_known = max(spending.tokens, stored), True
        except StoreUnavailable as error:
            spending.failure = error.cause
        spending.asked_at = time.monotonic()
