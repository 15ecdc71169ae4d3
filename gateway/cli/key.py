"""`harmony-gateway key`: the config table of a named key."""

import json

import click

from gateway.config.tables import digest_of
from gateway.core.object_ids import new_id
from gateway.http.keys import owner_of_unnamed


@click.command()
@click.argument("name")
@click.option("--existing", is_flag=True, help="Ask for a key that is in use as api_key, and keep its data.")
def command(name: str, existing: bool) -> None:
    """Make a named key, and print its table."""
    key = click.prompt("The key", hide_input=True, err=True).strip() if existing else new_id("hg", "-")
    if not existing:
        click.echo(f"Give this key to its holder. It is not shown again: {key}", err=True)
    click.echo(key_table(name, key, was_unnamed=existing))


def key_table(name: str, key: str, *, was_unnamed: bool) -> str:
    # A JSON string is a TOML string too. The file that this is appended to may not end in a line break.
    lines = ["", f"[keys.{json.dumps(name, ensure_ascii=False)}]", f'key_sha256 = "{digest_of(key.encode())}"']
    return "\n".join([*lines, f'owner = "{owner_of_unnamed(key)}"'] if was_unnamed else lines)
