"""`harmony-gateway backup` copies the store."""

from pathlib import Path
from typing import Any

import click

from gateway.cli.options import setting_options, settings_from
from gateway.store.backup import back_up
from gateway.store.store import secret_file_of


@click.command(params=setting_options(("store", "secret")))
@click.argument("file", type=Path)
def command(file: Path, **flags: Any) -> None:
    """Copy the SQLite store to FILE and its secret to FILE.secret, also while the gateway runs.

    `serve --store FILE` opens the copy.
    """
    back_up(settings_from(flags), file)
    click.echo(f"Wrote {file} and {secret_file_of(file)}. Keep them together, and private.")
