"""`harmony-gateway doctor`: whether an engine is fit to serve gpt-oss through the gateway."""

from typing import Any

import click
import uvloop

from gateway.cli.doctor.report import examine
from gateway.cli.options import setting_options, settings_from

_SETTINGS = ("backend", "backend_key", "backend_ca", "engine", "engine_version", "model_name", "context_length")


@click.command(params=setting_options(_SETTINGS))
@click.option("--trials", type=click.IntRange(1), default=5, help="Tool loops to run for each set-up.")
def command(trials: int, **flags: Any) -> None:
    """Check an engine."""
    if not uvloop.run(examine(settings_from(flags), trials, click.echo)):
        raise SystemExit(1)
