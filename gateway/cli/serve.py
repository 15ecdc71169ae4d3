"""`harmony-gateway serve` runs the gateway."""

import signal
import threading
from functools import partial
from typing import Any

import click

from gateway.cli.options import setting_options, settings_from
from gateway.harmony import tokenizer


@click.command(params=setting_options())
@click.option("--replace", is_flag=True, help="Take the port over from the gateway that has it, which then drains.")
def command(replace: bool, **flags: Any) -> None:
    """Run the gateway."""
    # It needs no GIL, so it runs beside the imports, which take about as long.
    loading = threading.Thread(target=tokenizer.load)
    loading.start()
    from gateway.server.reloading import Reloader

    reloader = Reloader(flags["config"], partial(settings_from, flags))
    signal.signal(signal.SIGHUP, lambda *_: reloader.request())
    from gateway.harmony.layouts import layouts
    from gateway.server.supervisor import serve

    layouts()
    loading.join()
    serve(reloader, replace=replace)
