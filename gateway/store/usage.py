"""The durable record of who used how much. Each worker adds requests up in memory, and writes the sums every second."""

import asyncio
import contextlib
import datetime
import itertools
import logging
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Connection, cast, func, select

from gateway.core.context import RequestContext
from gateway.core.errors import StoreUnavailable
from gateway.core.events import Usage
from gateway.core.stats import as_label
from gateway.store.database import TIMEOUT_SECONDS, Database
from gateway.store.drivers import add_to_rows, insert_if_absent
from gateway.store.tables import USAGE_COUNTS, daily_usage, monthly_tokens, usage_writers

log = logging.getLogger(__name__)

OTHER_USERS = "(others)"
USERS_A_DAY = 10_000
# Beyond this many sums that wait for the store, new end users count as OTHER_USERS.
MOST_WAITING_SUMS = 100_000
_WRITE_SECONDS = 1
_SUMS_AT_ONCE = 2000
_DAY = 24 * 3600
_EPOCH = datetime.date(1970, 1, 1)


class _Subject(NamedTuple):
    """Says whose usage a sum is. The fields are the primary key of `daily_usage`."""

    day: datetime.date
    key: str
    user: str
    model: str
    team: str


# Each has the numbers that USAGE_COUNTS names.
_Sums = Mapping[_Subject, Sequence[int]]


class UsageRecord:
    """Counts requests and tokens by day, key, model and end user. No request waits for it, or fails with it."""

    def __init__(self, database: Database, count_delay: Callable[[], None] = lambda: None) -> None:
        self._database = database
        self._count_delay = count_delay
        # By the fields of a _Subject, with the day as its number since the epoch.
        self._waiting: dict[tuple[int, str, str, str, str], list[int]] = {}
        # A write that failed may have been committed. So its group is sent again unchanged, under the same number.
        self._group: _Sums = {}
        self._group_number = 0
        self._writer_id = ""
        self._writing: asyncio.Task[None] | None = None

    def add(self, context: RequestContext, usage: Usage) -> None:
        stats, caller = context.stats, context.caller
        if not stats.is_generation:
            return
        day, user = int(time.time()) // _DAY, as_label(stats.end_user) if stats.end_user else ""
        subject = (day, caller.name, user, stats.model or "", caller.team)
        if (sums := self._waiting.get(subject)) is None:
            if user and len(self._waiting) >= MOST_WAITING_SUMS:
                subject = (day, caller.name, OTHER_USERS, stats.model or "", caller.team)
            sums = self._waiting.setdefault(subject, [0] * len(USAGE_COUNTS))
        sums[0] += 1
        sums[1] += stats.error is not None
        sums[2] += usage.prompt
        sums[3] += usage.cached
        sums[4] += usage.completion
        sums[5] += usage.reasoning
        if self._writing is None:
            self._writing = asyncio.create_task(self._keep_writing())

    async def flush(self) -> None:
        """Writes all that waits, before the process ends. What the store does not take goes to the log."""
        if self._writing:
            self._writing.cancel()
            self._writing = None
        with contextlib.suppress(TimeoutError, StoreUnavailable):
            async with asyncio.timeout(TIMEOUT_SECONDS):
                try:
                    await self._write_waiting()
                except StoreUnavailable:
                    await asyncio.sleep(_WRITE_SECONDS / 2)
                    await self._write_waiting()
        lost = [*self._group.items(), *self._take_waiting(len(self._waiting)).items()]
        for subject, sums in _merged([(each._replace(user=""), sums) for each, sums in lost]).items():
            counts = ", ".join(f"{name} {count}" for name, count in zip(USAGE_COUNTS, sums, strict=True))
            place = f"{subject.day}, key {subject.key!r}, model {subject.model!r}"
            log.error("The store did not confirm this usage before the stop (%s): %s", place, counts)

    async def tokens_in_month(self, key: str, month: datetime.date) -> int:
        """Returns the input and output tokens that all replicas have written for a key. `month` is its first day."""
        query = select(monthly_tokens.c.tokens).filter_by(month=month, key=as_label(key))
        return await self._database.read(lambda connection: connection.scalar(query) or 0)

    async def report(
        self, first: datetime.date, last: datetime.date, by: Sequence[str], only: Mapping[str, str]
    ) -> list[dict[str, Any]]:
        """Returns the period's sums for each value of the columns `by`, among the rows that have the values `only`."""
        columns = [daily_usage.c[name].label(name) for name in by]
        sums = [cast(func.sum(daily_usage.c[name]), BigInteger).label(name) for name in USAGE_COUNTS]
        conditions = [daily_usage.c[name] == as_label(value) for name, value in only.items()]
        query = select(*columns, *sums).where(daily_usage.c.day.between(first, last), *conditions).group_by(*columns)
        rows = await self._database.read(lambda connection: connection.execute(query).all(), timeout=None)
        # Sorted here, since the databases order text differently.
        return [row._asdict() for row in sorted(rows, key=tuple)]

    async def _keep_writing(self) -> None:
        has_warned = False
        while self._waiting or self._group:
            await asyncio.sleep(_WRITE_SECONDS)
            try:
                await self._write_waiting()
                has_warned = False
            except StoreUnavailable as error:
                self._count_delay()
                if not has_warned:
                    log.warning("%s Usage waits in memory until it is back.", error.message)
                has_warned = True
        self._writing = None

    async def _write_waiting(self) -> None:
        if self._group:
            await self._write_group()
        # What arrives meanwhile waits for the next round, or a busy gateway would write without pause.
        for _ in range(0, len(self._waiting), _SUMS_AT_ONCE):
            self._group, self._group_number = self._take_waiting(_SUMS_AT_ONCE), self._group_number + 1
            await self._write_group()

    async def _write_group(self) -> None:
        # It is made here, after the fork, so that each worker has its own.
        self._writer_id = self._writer_id or secrets.token_hex(16)
        writer, number, group = self._writer_id, self._group_number, self._group

        def job(connection: Connection) -> None:
            if _is_new_group(connection, writer, number):
                _add(connection, group)

        await self._database.write(job)
        self._group = {}

    def _take_waiting(self, most: int) -> _Sums:
        return _merged(
            [
                (_Subject(_EPOCH + datetime.timedelta(each[0]), *map(as_label, each[1:])), self._waiting.pop(each))
                for each in list(itertools.islice(self._waiting, most))
            ]
        )


def purge_writers(connection: Connection) -> None:
    """Forgets workers that have long been silent. One that is still alive enters itself again."""
    connection.execute(usage_writers.delete().where(usage_writers.c.written_at < time.time() - 90 * _DAY))


def _is_new_group(connection: Connection, writer: str, number: int) -> bool:
    insert_if_absent(connection, usage_writers, [{"id": writer, "last_group": 0, "written_at": 0}])
    update = usage_writers.update().where(usage_writers.c.id == writer, usage_writers.c.last_group < number)
    return bool(connection.execute(update.values(last_group=number, written_at=time.time())).rowcount)


def _add(connection: Connection, group: _Sums) -> None:
    """All replicas lock rows in the same order. The month's row comes first, so they take turns at adding users."""
    tokens: Counter[tuple[datetime.date, str]] = Counter()
    users: defaultdict[tuple[datetime.date, str], set[str]] = defaultdict(set)
    for subject, (_, _, input_tokens, _, output_tokens, _) in group.items():
        tokens[subject.day.replace(day=1), subject.key] += input_tokens + output_tokens
        users[subject.day, subject.key].add(subject.user)
    months = [{"month": month, "key": key, "tokens": count} for (month, key), count in sorted(tokens.items())]
    add_to_rows(connection, monthly_tokens, months)
    surplus = {place: _surplus_users(connection, *place, names - {"", OTHER_USERS}) for place, names in users.items()}
    bounded = [
        (subject._replace(user=OTHER_USERS) if subject.user in surplus[subject.day, subject.key] else subject, sums)
        for subject, sums in group.items()
    ]
    rows = [each._asdict() | dict(zip(USAGE_COUNTS, sums, strict=True)) for each, sums in _merged(bounded).items()]
    add_to_rows(connection, daily_usage, rows)


def _surplus_users(connection: Connection, day: datetime.date, key: str, users: set[str]) -> Collection[str]:
    """Returns those of the users for whom the key has no room left on that day."""
    if not users:
        return ()
    known = select(daily_usage.c.user).filter_by(day=day, key=key).distinct()
    if not (new := users.difference(connection.scalars(known.where(daily_usage.c.user.in_(users))))):
        return ()
    named = known.where(daily_usage.c.user.not_in(("", OTHER_USERS))).subquery()
    room = USERS_A_DAY - connection.execute(select(func.count()).select_from(named)).scalar_one()
    return set(sorted(new)[max(0, room) :])


def _merged(pairs: Sequence[tuple[_Subject, Sequence[int]]]) -> _Sums:
    merged: dict[_Subject, Sequence[int]] = {}
    for subject, sums in pairs:
        merged[subject] = list(map(sum, zip(merged[subject], sums, strict=True))) if subject in merged else sums
    return merged
