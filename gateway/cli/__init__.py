"""The `harmony-gateway` command. Each subcommand is a module here, which has a click command named `command`."""

import importlib
import logging

import click

from gateway.core.errors import StartError

# The summaries stand here so that `--help` need not import the modules, which takes seconds.
_COMMANDS = {
    "serve": "Run the gateway.",
    "backup": "Copy the store and its secret, also while the gateway runs.",
    "batch": "Run a file of requests as a batch, and save the results.",
    "check": "Check the settings, and start nothing.",
    "connect": "Print a coding agent's config.",
    "doctor": "Check an engine.",
    "key": "Add, rotate, revoke and list named keys.",
    "parse": "Show how an output, as text or ids, is read.",
    "render": "Show the prompt for a request.",
    "usage": "Show who used how much.",
}


class _LazyGroup(click.Group):
    """Imports only the subcommand that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group("harmony-gateway", _LazyGroup)
@click.version_option(package_name="harmony-gateway")
def _group() -> None:
    """Serves gpt-oss behind the OpenAI API."""


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("gateway").setLevel(logging.INFO)
    try:
        _group()
    except StartError as error:
        raise SystemExit(f"Error: {error}") from None
