"""`harmony-gateway usage`: who used how much, from the store."""

import asyncio
import calendar
import contextlib
import csv
import datetime
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from gateway.cli.options import setting_options, settings_from
from gateway.config import Settings
from gateway.core.errors import StartError, StoreUnavailable
from gateway.store.database import Database
from gateway.store.encryption import Cipher
from gateway.store.store import location_of
from gateway.store.tables import USAGE_COUNTS
from gateway.store.usage import UsageRecord

Row = dict[str, Any]

_COLUMNS = ("day", "team", "key", "model", "user")
_FORMULA_START = re.compile(r"""(^|[;,])(["\s]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_DAY = click.DateTime(["%Y-%m-%d"])


def _columns(_: click.Context, __: click.Parameter, values: Sequence[str]) -> list[str]:
    names = [name.strip().lower() for value in values for name in value.split(",")]
    for name in set(names) - set(_COLUMNS):
        raise click.BadParameter(f"{name!r} is not one of {', '.join(_COLUMNS)}")
    return list(dict.fromkeys(names))


@click.command(params=setting_options(("store",)))
@click.option("--month", type=click.DateTime(["%Y-%m"]), metavar="YYYY-MM", help="[default: this month]")
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day, in UTC.")
@click.option(
    "--by", multiple=True, callback=_columns, metavar="COLUMNS", help="Any of day, team, key, model and user."
)
@click.option("--team", help="Only this team.")
@click.option("--key", help="Only the key of this name.")
@click.option("--user", help="Only this end user.")
@click.option("--json", "as_json", is_flag=True, help="Print a list of rows, as JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV for a spreadsheet.")
def command(
    month: datetime.datetime | None,
    since: datetime.datetime | None,
    until: datetime.datetime | None,
    by: list[str],
    as_json: bool,
    as_csv: bool,
    **flags: Any,
) -> None:
    """Show who used how much.

    The table has a row for each key and model. JSON and CSV have one for each day and end user too.
    """
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    first, last = _period(month, since, until)
    only = {name: value for name in ("team", "key", "user") if (value := flags.pop(name)) is not None}
    by = by or list(_COLUMNS if as_json or as_csv else ("team", "key", "model"))
    # Usage is not encrypted, so reading it does not take the secret that PostgreSQL's settings demand.
    settings = settings_from(flags | {"secret": "unused" * 6})
    rows = asyncio.run(_read(settings, first, last, by, only))
    if as_json:
        click.echo(json.dumps(rows, default=str, indent=1))
    elif as_csv:
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([[*by, *USAGE_COUNTS], *([_as_cell(value) for value in row.values()] for row in rows)])
    else:
        click.echo(f"Usage from {'the start' if first == datetime.date.min else first} to {last} (UTC)\n")
        click.echo("\n".join(_table(rows, by)) if rows else "There is none.")


def _period(
    month: datetime.datetime | None, since: datetime.datetime | None, until: datetime.datetime | None
) -> tuple[datetime.date, datetime.date]:
    today = datetime.datetime.now(datetime.UTC).date()
    if month and (since or until):
        raise click.UsageError("Give --month, or else --since and --until.")
    if month:
        return month.date(), month.date().replace(day=calendar.monthrange(month.year, month.month)[1])
    first = since.date() if since else datetime.date.min if until else today.replace(day=1)
    last = until.date() if until else today
    if first > last:
        raise click.UsageError(f"The period starts on {first}, which is after its end on {last}.")
    return first, last


async def _read(
    settings: Settings, first: datetime.date, last: datetime.date, by: list[str], only: dict[str, str]
) -> list[Row]:
    # Opening a store would make it, and a mistyped path would then show no usage.
    if isinstance(location := location_of(settings), Path) and not location.exists():
        raise StartError(f"there is no store at {location}; give the gateway's own --config or --store")
    with contextlib.closing(Database(location, Cipher([]), may_migrate=False)) as database:
        try:
            return await UsageRecord(database).report(first, last, by, only)
        except StoreUnavailable as error:
            raise StartError(error.message) from None


def _as_cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, and one set to split at `;` finds more cells in it."""
    return _FORMULA_START.sub(r"\1'\2", value) if isinstance(value, str) else value


def _table(rows: list[Row], by: list[str]) -> Iterator[str]:
    """Leaves out a column that is empty throughout, such as the team where there are none."""
    names = [name for name in by if any(row[name] for row in rows)] or by[:1]
    total: Row = dict.fromkeys(names, " ") | {names[0]: "total"}
    total |= {name: sum(row[name] for row in rows) for name in USAGE_COUNTS}
    lines = [[*names, *(name.removesuffix("_tokens") for name in USAGE_COUNTS)]]
    for row in (*rows, total):
        lines.append([*(str(row[name] or "-") for name in names), *(f"{row[name]:,}" for name in USAGE_COUNTS)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        yield "  ".join(cell.ljust(width) if at < len(names) else cell.rjust(width) for at, (cell, width) in cells)
