"""`harmony-gateway serve` runs the gateway."""

import threading
from typing import Any

import click

from gateway.cli.options import setting_options, settings_from
from gateway.harmony import tokenizer


@click.command(params=setting_options())
def command(**flags: Any) -> None:
    """Run the gateway."""
    settings = settings_from(flags)
    # It needs no GIL, so it runs beside the imports, which take about as long.
    loading = threading.Thread(target=tokenizer.load)
    loading.start()
    from gateway.harmony.layouts import layouts
    from gateway.server.supervisor import serve

    layouts()
    loading.join()
    serve(settings)
