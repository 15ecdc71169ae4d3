"""`harmony-gateway parse`: how an output is read, and what had to be repaired."""

import json
import re
from collections.abc import Sequence
from typing import IO, Any

import click
import msgspec

from gateway.cli import display
from gateway.cli.options import json_option, text_of
from gateway.core.output import Output
from gateway.harmony import tokenizer
from gateway.harmony.parser import Parser
from gateway.harmony.transcript import ids_of_spelled
from gateway.turn.inspection import shown_output


@click.command()
@click.argument("file", type=click.File(encoding="utf-8-sig"), default="-")
@click.option("--tool", "tools", multiple=True, help="A declared function. By default, any that is called.")
@click.option("--cut", is_flag=True, help="The output ended at a length limit.")
@json_option
def command(file: IO[str], tools: tuple[str, ...], cut: bool, as_json: bool) -> None:
    """Show how an output, as text or ids, is read."""
    output = parsed(text_of(file), tools, cut=cut)
    click.echo(json.dumps(output) if as_json else "\n".join(display.output_lines(output)))


def parsed(output: str, tools: Sequence[str], *, cut: bool) -> Any:
    """`output` is text with its markers spelled out, or ids. With no `tools`, every function that it names is one."""
    is_ids = re.fullmatch(r"\s*\[?\s*\d{1,9}(?:[\s,]++\d{1,9})*+[\s,]*\]?\s*", output)
    # An editor or `echo` adds the last line break.
    ids = [*map(int, re.findall(r"\d+", output))] if is_ids else ids_of_spelled(re.sub(r"\r?\n\Z", "", output))
    parser = Parser(tools or re.findall(r"functions\.([^\s{<]+)", tokenizer.decode(ids)))
    read = Output([*parser.feed(ids), *parser.finish(cut=cut)])
    messages = [{"kind": each.kind, "name": each.name or None, "text": each.text} for each in read.messages]
    unread = len(ids) - parser.position
    return msgspec.to_builtins(shown_output(ids, parser.repairs) | {"read_as": messages, "unread_tokens": unread})
