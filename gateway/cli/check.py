"""`harmony-gateway check` says whether the gateway would start with these settings."""

from typing import Any

import click

from gateway.cli.options import setting_options, settings_from
from gateway.server.checks import check_can_start


@click.command(params=setting_options())
def command(**flags: Any) -> None:
    """Check the settings as a start would, and exit with 0 or 1. Give it the flags and variables that `serve` gets."""
    check_can_start(settings_from(flags))
    click.echo("The settings are good.")
