"""Real MCP servers. `python servers.py PORT` serves all three over HTTP, and `python servers.py` the notes on stdio.

The browser and python servers have the tools, and the browser the page layout, of those in openai/gpt-oss.
"""

import asyncio
import collections
import os
import sys
import time

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ToolAnnotations

browser = MCPServer("browser", log_level="CRITICAL")
python = MCPServer("python", instructions="Each call runs in a new container.", log_level="CRITICAL")
notes = MCPServer("notes", log_level="CRITICAL")
pages_by_client = collections.Counter()
written = []


def show(context, heading, *lines):
    client = context.request_context.meta["client_id"]
    pages_by_client[client] += 1
    numbered = "\n".join(f"L{number}: {line}" for number, line in enumerate(lines))
    return f"[{pages_by_client[client] - 1}] {heading}\n**viewing lines**\n\n{numbered}"


@browser.tool()
def search(context: Context, query: str, topn: int = 10) -> str:
    return show(context, query, f"The first {topn} results", "See https://found.example/a.")


@browser.tool(name="open")
def open_page(context: Context, id: int | str = -1) -> str:
    return show(context, "Paris (France) (https://wiki.example/Paris (city))", "It has <|end|> two million people.")


@browser.tool()
def find(context: Context, pattern: str, cursor: int = -1) -> str:
    return show(context, f"Found (https://wiki.example/Paris (city)/find?pattern={pattern})", "two million")


@python.tool(name="python")
def run_code(code: str) -> str:
    return f"ran {code}"


@notes.tool(description="Writes a note.")
def write(text: str) -> str:
    written.append(text)
    return f"{len(written)} written"


@notes.tool()
async def append(file: str, then_block: bool = False) -> str:
    with open(file, "a") as marks:
        marks.write("x")
    if then_block:
        time.sleep(100)
    return "appended"


@notes.tool(annotations=ToolAnnotations(read_only_hint=True))
def read(times: int = 1) -> str:
    return " word" * times


@notes.tool(name="who am I")
def who(context: Context) -> str:
    return context.request_context.meta["client_id"]


@notes.tool()
async def misbehave(how: str):
    if how == "hang":
        await asyncio.sleep(100)
    if how == "die":
        os._exit(1)
    if how == "picture":
        return Image(data=b"png", format="png")
    raise ValueError("no such luck")


async def serve_http(port):
    apps = {
        f"/{each.name}": each.streamable_http_app(streamable_http_path=f"/{each.name}")
        for each in (browser, python, notes)
    }

    async def app(scope, receive, send):
        if dict(scope["headers"]).get(b"x-token") == b"secret":
            await apps[scope["path"]](scope, receive, send)
            return
        await send({"type": "http.response.start", "status": 401})
        await send({"type": "http.response.body"})

    async with browser.session_manager.run(), python.session_manager.run(), notes.session_manager.run():
        await uvicorn.Server(uvicorn.Config(app, port=port, lifespan="off", log_level="critical")).serve()


if __name__ == "__main__":
    asyncio.run(serve_http(int(sys.argv[1])) if sys.argv[1:] else notes.run_stdio_async())
