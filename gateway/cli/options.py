"""The options that several commands have, and the settings that follow from them."""

import typing
from pathlib import Path
from typing import IO, Any, Literal

import click

from gateway.config import ENV_PREFIX, FLAGS, Settings
from gateway.config.loading import load_settings
from gateway.core.errors import StartError

api_key_option = click.option("--api-key", "key", envvar="GATEWAY_API_KEY", help="The gateway's key, if it has one.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")


def setting_options(names: tuple[str, ...] = FLAGS) -> list[click.Parameter]:
    """Gives `--config`, and a flag for each of these settings. `Settings`, and not click, checks their values."""
    config = click.Option(
        ["--config"], type=Path, envvar=f"{ENV_PREFIX}CONFIG", metavar="FILE", help="A TOML file of settings."
    )
    return [config, *map(_flag_for, names)]


def settings_from(flags: dict[str, Any]) -> Settings:
    """Takes the values of `setting_options`, and reads the environment and the config file too."""
    given = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if name != "config" and value not in (None, ())
    }
    return load_settings(given, flags["config"])


def text_of(file: IO[str]) -> str:
    try:
        return file.read()
    except UnicodeDecodeError:
        raise StartError(f"{file.name} is not UTF-8 text; save it as UTF-8") from None


def _flag_for(name: str) -> click.Option:
    field, flag = Settings.model_fields[name], "--" + name.replace("_", "-")
    text = f"{field.description} [default: {field.default}]" if field.default else field.description
    if field.annotation is bool:
        return click.Option(
            [f"{flag}/--no-{flag[2:]}" if field.default else flag], is_flag=True, default=None, help=text
        )
    forms = (field.annotation, *typing.get_args(field.annotation))
    choices = [value for form in forms if typing.get_origin(form) is Literal for value in typing.get_args(form)]
    repeats = typing.get_origin(field.annotation) is list
    return click.Option([flag], multiple=repeats, metavar="|".join(choices) or "VALUE", help=text)
