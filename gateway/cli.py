"""The `harmony-gateway` command. Schema checks run in processes that import it again, so heavy imports come late."""

import json
import logging
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

import click

from gateway.errors import StartError
from gateway.identifiers import new_id

if typing.TYPE_CHECKING:
    from gateway.settings import Settings

T = TypeVar("T")

_DOCTOR_SETTINGS = ("backend", "backend_key", "backend_ca", "engine", "engine_version", "model_name", "context_length")


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("gateway").setLevel(logging.INFO)
    trials = click.Option(["--trials"], type=click.IntRange(1), default=5, help="Tool loops to run for each set-up.")
    connect_parameters = [
        click.Argument(["client"], type=click.Choice(["codex", "opencode"])),
        click.Option(["--url"], default="http://127.0.0.1:8800", show_default=True, help="Where the gateway runs."),
        click.Option(
            ["--api-key"], envvar="GATEWAY_API_KEY", help="The gateway's key, if it has one. It is not printed."
        ),
    ]
    key_parameters = [
        click.Argument(["name"]),
        click.Option(["--existing"], is_flag=True, help="Ask for a key that is in use as api_key, and keep its data."),
    ]
    commands = [
        click.Command("key", callback=_key, params=key_parameters, help="Make a named key, and print its table."),
        click.Command("serve", callback=_serve, params=_options(), help="Run the gateway."),
        click.Command(
            "doctor", callback=_doctor, params=[*_options(_DOCTOR_SETTINGS), trials], help="Check an engine."
        ),
        click.Command("connect", callback=_connect, params=connect_parameters, help="Print a coding agent's config."),
    ]
    group = click.Group("harmony-gateway", commands, help="Serves gpt-oss behind the OpenAI API.")
    click.version_option(package_name="harmony-gateway")(group)()


def _serve(**flags: Any) -> None:
    from gateway.server.supervisor import serve

    _run(serve, flags)


def _doctor(trials: int, **flags: Any) -> None:
    import uvloop

    from gateway.doctor.report import examine

    if not _run(lambda settings: uvloop.run(examine(settings, trials, click.echo)), flags):
        raise SystemExit(1)


def _connect(client: str, url: str, api_key: str | None) -> None:
    from gateway.connect import client_config

    config, notes = client_config(client, url, api_key)
    click.echo(notes, err=True)
    click.echo(config)


def _key(name: str, existing: bool) -> None:
    from gateway.api.keys import owner_of_unnamed
    from gateway.settings.tables import digest_of

    key = click.prompt("The key", hide_input=True, err=True).strip() if existing else new_id("hg", "-")
    if not existing:
        click.echo(f"Give this key to its holder. It is not shown again: {key}", err=True)
    # A JSON string is a TOML string too.
    click.echo(f'[keys.{json.dumps(name, ensure_ascii=False)}]\nkey_sha256 = "{digest_of(key.encode())}"')
    if existing:
        click.echo(f'owner = "{owner_of_unnamed(key)}"')


def _run(job: Callable[["Settings"], T], flags: dict[str, Any]) -> T:
    from gateway.settings.loading import load_settings

    file = flags.pop("config")
    given = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value not in (None, ())
    }
    try:
        return job(load_settings(given, file))
    except StartError as error:
        raise click.ClickException(str(error)) from None


def _options(names: tuple[str, ...] | None = None) -> list[click.Parameter]:
    """A flag for each setting. The settings model, and not click, checks their values."""
    from gateway.settings import ENV_PREFIX, FLAGS, Settings

    config = click.Option(
        ["--config"], type=Path, envvar=f"{ENV_PREFIX}CONFIG", metavar="FILE", help="A TOML file of settings."
    )
    options: list[click.Parameter] = [config]
    for name in names or FLAGS:
        field, flag = Settings.model_fields[name], "--" + name.replace("_", "-")
        text = f"{field.description} [default: {field.default}]" if field.default else field.description
        if field.annotation is bool:
            options.append(click.Option([flag], is_flag=True, default=None, help=text))
            continue
        forms = (field.annotation, *typing.get_args(field.annotation))
        choices = [value for form in forms if typing.get_origin(form) is Literal for value in typing.get_args(form)]
        repeats = typing.get_origin(field.annotation) is list
        options.append(click.Option([flag], multiple=repeats, metavar="|".join(choices) or "VALUE", help=text))
    return options
