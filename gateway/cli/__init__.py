"""The `harmony-gateway` command. Schema checks run in processes that import it again, so heavy imports come late."""

import json
import logging
import sys
import threading
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Literal

import click

from gateway.core.errors import StartError
from gateway.core.object_ids import new_id

if typing.TYPE_CHECKING:
    from gateway.config import Settings

_DOCTOR_SETTINGS = ("backend", "backend_key", "backend_ca", "engine", "engine_version", "model_name", "context_length")
_RENDER_SETTINGS = ("date", "reasoning_effort", "call_header", "context_length")


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("gateway").setLevel(logging.INFO)
    if sys.argv[1:2] == ["serve"]:
        from gateway.harmony import tokenizer

        # It needs no GIL, so it runs beside the imports, which take about as long.
        threading.Thread(target=tokenizer.load, daemon=True).start()
    group = click.Group("harmony-gateway", _commands(), help="Serves gpt-oss behind the OpenAI API.")
    try:
        click.version_option(package_name="harmony-gateway")(group)()
    except StartError as error:
        raise SystemExit(f"Error: {error}") from None


def _commands() -> list[click.Command]:
    key = click.Option(["--api-key", "key"], envvar="GATEWAY_API_KEY", help="The gateway's key, if it has one.")
    as_json = click.Option(["--json", "as_json"], is_flag=True, help="Print everything, as JSON.")
    trials = click.Option(["--trials"], type=click.IntRange(1), default=5, help="Tool loops to run for each set-up.")
    connect = [
        click.Argument(["client"], type=click.Choice(["codex", "opencode"])),
        click.Option(["--url"], default="http://127.0.0.1:8800", show_default=True, help="Where the gateway runs."),
        key,
    ]
    named_key = [
        click.Argument(["name"]),
        click.Option(["--existing"], is_flag=True, help="Ask for a key that is in use as api_key, and keep its data."),
    ]
    render = [
        click.Argument(["file"], type=click.File(encoding="utf-8-sig")),
        click.Option(["--dialect"], type=click.Choice(["chat", "responses", "messages"]), help="In place of a guess."),
        click.Option(["--ids", "with_ids"], is_flag=True, help="Print each message's ids too."),
        as_json,
        click.Option(["--url"], help="Ask this running gateway, which has its own settings and stored data."),
        key,
        *_options(_RENDER_SETTINGS),
    ]
    parse = [
        click.Argument(["file"], type=click.File(encoding="utf-8-sig"), default="-"),
        click.Option(["--tool", "tools"], multiple=True, help="A declared function. By default, any that is called."),
        click.Option(["--cut"], is_flag=True, help="The output ended at a length limit."),
        as_json,
    ]
    return [
        click.Command("serve", callback=_serve, params=_options(), help="Run the gateway."),
        click.Command(
            "doctor", callback=_doctor, params=[*_options(_DOCTOR_SETTINGS), trials], help="Check an engine."
        ),
        click.Command("connect", callback=_connect, params=connect, help="Print a coding agent's config."),
        click.Command("key", callback=_key, params=named_key, help="Make a named key, and print its table."),
        click.Command("render", callback=_render, params=render, help="Show the prompt for the request in FILE, or -."),
        click.Command("parse", callback=_parse, params=parse, help="Show how an output, as text or ids, is read."),
    ]


def _serve(**flags: Any) -> None:
    settings = _settings(flags)
    from gateway.harmony import tokenizer
    from gateway.harmony.layouts import layouts
    from gateway.server.supervisor import serve

    layouts()
    tokenizer.load()
    serve(settings)


def _doctor(trials: int, **flags: Any) -> None:
    import uvloop

    from gateway.cli.doctor.report import examine

    if not uvloop.run(examine(_settings(flags), trials, click.echo)):
        raise SystemExit(1)


def _connect(client: str, url: str, key: str | None) -> None:
    from gateway.cli.connect import client_config

    config, notes = client_config(client, url, key)
    click.echo(notes, err=True)
    click.echo(config)


def _key(name: str, existing: bool) -> None:
    from gateway.cli.key import key_table

    key = click.prompt("The key", hide_input=True, err=True).strip() if existing else new_id("hg", "-")
    if not existing:
        click.echo(f"Give this key to its holder. It is not shown again: {key}", err=True)
    click.echo(key_table(name, key, was_unnamed=existing))


def _render(
    file: IO[str], dialect: Any, with_ids: bool, as_json: bool, url: str | None, key: str | None, **flags: Any
) -> None:
    import uvloop

    from gateway.cli import display, render

    raw = _text_of(file).encode()
    if url and any(flags[name] for name in _RENDER_SETTINGS):
        raise click.UsageError("With --url, the running gateway's own settings count.")
    prompt = (
        render.render_at(url, key, raw, dialect)
        if url
        else uvloop.run(render.render_here(raw, dialect, _settings(flags)))
    )
    _print([json.dumps(prompt)] if as_json else display.prompt_lines(prompt, with_ids=with_ids))


def _parse(file: IO[str], tools: tuple[str, ...], cut: bool, as_json: bool) -> None:
    from gateway.cli import display, parse

    output = parse.parsed(_text_of(file), tools, cut=cut)
    _print([json.dumps(output)] if as_json else display.output_lines(output))


def _text_of(file: IO[str]) -> str:
    try:
        return file.read()
    except UnicodeDecodeError:
        raise StartError(f"{file.name} is not UTF-8 text; save it as UTF-8") from None


def _print(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))


def _settings(flags: dict[str, Any]) -> "Settings":
    from gateway.config.loading import load_settings

    file = flags.pop("config")
    given = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value not in (None, ())
    }
    return load_settings(given, file)


def _options(names: tuple[str, ...] | None = None) -> list[click.Parameter]:
    """A flag for each setting. The settings model, and not click, checks their values."""
    from gateway.config import ENV_PREFIX, FLAGS, Settings

    config = click.Option(
        ["--config"], type=Path, envvar=f"{ENV_PREFIX}CONFIG", metavar="FILE", help="A TOML file of settings."
    )
    options: list[click.Parameter] = [config]
    for name in names or FLAGS:
        field, flag = Settings.model_fields[name], "--" + name.replace("_", "-")
        text = f"{field.description} [default: {field.default}]" if field.default else field.description
        if field.annotation is bool:
            options.append(
                click.Option(
                    [f"{flag}/--no-{flag[2:]}" if field.default else flag], is_flag=True, default=None, help=text
                )
            )
            continue
        forms = (field.annotation, *typing.get_args(field.annotation))
        choices = [value for form in forms if typing.get_origin(form) is Literal for value in typing.get_args(form)]
        repeats = typing.get_origin(field.annotation) is list
        options.append(click.Option([flag], multiple=repeats, metavar="|".join(choices) or "VALUE", help=text))
    return options
