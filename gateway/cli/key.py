"""`harmony-gateway key` adds, rotates, revokes and lists the named keys of a config file."""

import json
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from gateway.cli.key_file import KeyFile, editing, table_text
from gateway.cli.options import json_option
from gateway.config import ENV_PREFIX
from gateway.config.tables import KeySettings, digest_of
from gateway.core.errors import StartError
from gateway.core.object_ids import new_id
from gateway.http.keys import owner_of_unnamed

_SECRET_FIELDS = ("key", "key_sha256")
_LIST_FIELDS = ("models", "mcp")
_PLACEHOLDER = "nobody"
_SHOWN_ONCE = "Give this key to its holder. It is not shown again:"


class _KeyGroup(click.Group):
    """Takes `key NAME`, where NAME is no subcommand, for `key print NAME`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_name = args and args[0] not in (*self.commands, "--help")
        if is_name and args[0].startswith("--config"):
            raise click.UsageError("Put --config after the subcommand, as in `key add NAME --config FILE`.", ctx)
        return super().parse_args(ctx, ["print", *args] if is_name else args)


def _checked_name(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    if not name or name != name.strip() or not name.isprintable():
        raise click.BadParameter("it must be printable text, with no space at either end")
    return name


def _field_option(name: str) -> click.Option:
    is_flag = KeySettings.model_fields[name].annotation is bool
    text = f"Sets the key's {name}." + (" Repeatable." if name in _LIST_FIELDS else "")
    flag = "--" + name.replace("_", "-")
    return click.Option([flag], is_flag=is_flag, default=None, multiple=name in _LIST_FIELDS, help=text)


_new_name = click.argument("name", callback=_checked_name)
_config = click.option(
    "--config", type=Path, envvar=f"{ENV_PREFIX}CONFIG", required=True, metavar="FILE", help="The config file."
)
_existing = click.option("--existing", is_flag=True, help="Ask for a key that is in use as api_key, and keep its data.")


@click.group(cls=_KeyGroup)
def command() -> None:
    """Manage the named keys of a config file. A gateway that runs on the file follows within a second."""


@command.command(params=[_field_option(name) for name in KeySettings.model_fields if name not in _SECRET_FIELDS])
@_new_name
@_config
@_existing
def add(name: str, config: Path, existing: bool, **flags: Any) -> None:
    """Make a key, print it, and put its hash into the file."""
    key, fields = _new_key(existing)
    fields |= _checked_fields(fields, flags)
    with editing(config, may_be_new=True) as file:
        file.add(name, fields)
        file.remove_unnamed(key)
    if not existing:
        _show(key)


@command.command()
@click.argument("name")
@_config
@click.option("--keep-old", is_flag=True, help="Let the earlier keys work too, until `key revoke NAME --old`.")
def rotate(name: str, config: Path, keep_old: bool) -> None:
    """Give NAME a new key, and print it. Its limits and its stored data stay."""
    key, fields = _new_key()
    with editing(config) as file:
        if keep_old:
            file.change(name, {"key_sha256": [*_listed(file.table(name), "key_sha256"), fields["key_sha256"]]})
        else:
            file.change(name, fields | {"key": None})
    _show(key)


@command.command()
@click.argument("name")
@_config
@click.option("--old", is_flag=True, help="Keep NAME with its newest key, which is the last in key_sha256.")
def revoke(name: str, config: Path, old: bool) -> None:
    """Take NAME and its keys out of the file."""
    with editing(config) as file:
        if not old:
            file.remove(name)
        elif digests := _listed(file.table(name), "key_sha256"):
            file.change(name, {"key_sha256": digests[-1], "key": None})
        else:
            raise StartError(f"keys.{name} has no key_sha256, so its newest key is not known")
        if not (file.tables or file.values.get("api_key")):
            file.add(_PLACEHOLDER, _new_key()[1])
            advice = f"A file with no key would let everyone in, so it has one that nobody holds: keys.{_PLACEHOLDER}."
            click.echo(advice, err=True)


@command.command("list")
@_config
@json_option
def list_keys(config: Path, as_json: bool) -> None:
    """Show each name, how many keys it has, and its settings. Keys and their hashes are never shown."""
    rows: list[dict[str, Any]] = [
        {"name": name, "keys": sum(len(_listed(table, field)) for field in _SECRET_FIELDS)}
        | {field: table[field] for field in KeySettings.model_fields if field in table and field not in _SECRET_FIELDS}
        for name, table in KeyFile(config).tables.items()
    ]
    if as_json:
        click.echo(json.dumps(rows, default=str))
        return
    width = max((len(row["name"]) for row in rows), default=0)
    for row in rows:
        name = row.pop("name").ljust(width)
        click.echo("  ".join([name, *(f"{field}={json.dumps(value, default=str)}" for field, value in row.items())]))


@command.command("print")
@_new_name
@_existing
def print_table(name: str, existing: bool) -> None:
    """Make a key and print its table, for you to put into a file. `key NAME` does the same."""
    if name in _names_in_output_file():
        raise StartError(f"the file has a key named {name} already; `harmony-gateway key rotate` renews it")
    key, fields = _new_key(existing)
    if not existing:
        click.echo(f"{_SHOWN_ONCE} {key}", err=True)
    click.echo(table_text(name, fields), nl=False)


def _new_key(existing: bool = False) -> tuple[str, dict[str, Any]]:
    """Returns a key, and the fields that stand for it in a table."""
    key = click.prompt("The key", hide_input=True, err=True).strip() if existing else new_id("hg", "-")
    return key, {"key_sha256": digest_of(key.encode())} | ({"owner": owner_of_unnamed(key)} if existing else {})


def _checked_fields(fields: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    try:
        return KeySettings(**fields | given).model_dump(mode="json", include=set(given))
    except ValidationError as error:
        problem = error.errors()[0]
        flag = "--" + str(problem["loc"][0]).replace("_", "-")
        raise StartError(f"bad value for {flag}: {problem['msg'].removeprefix('Value error, ')}") from None


def _listed(table: dict[str, Any], field: str) -> list[Any]:
    value = table.get(field, [])
    return value if isinstance(value, list) else [value]


def _show(key: str) -> None:
    """Only the key goes to standard output, so that a script can take it."""
    click.echo(_SHOWN_ONCE, err=True)
    click.echo(key)


def _names_in_output_file() -> list[str]:
    """After `key alice >> gateway.toml`, a second table of that name would make the file unreadable."""
    output = Path("/dev/stdout")
    with suppress(OSError, ValueError, TypeError):
        return list(tomllib.loads(output.read_text("utf-8-sig")).get("keys", ())) if output.is_file() else []
    return []
