"""A turn's calls to tools that the gateway runs."""

import time
from typing import Any

import msgspec

from gateway.core.context import RequestContext
from gateway.core.conversation import Tool
from gateway.core.events import ToolResult
from gateway.core.stats import ToolRun
from gateway.harmony.renderer import Renderer
from gateway.tools.servers import McpServer, ToolSessions


class ToolExecutor:
    """Runs one request's hosted calls, in sessions that end with the request."""

    def __init__(self, servers: dict[str, McpServer], renderer: Renderer, context: RequestContext, thread: str) -> None:
        self._renderer = renderer
        self._context = context
        self._sessions = ToolSessions(servers, context.caller.owner, thread)
        context.resources.callback(self._sessions.close)

    async def run(self, tool: Tool, text: str, room: int) -> tuple[ToolResult, list[int]]:
        """Returns as much of the result as fits in `room` tokens, and its message."""
        assert tool.host is not None
        context, started = self._context, time.monotonic()
        context.ran_tools = True
        context.stats.tool_runs.append(run := ToolRun(tool.host.server, tool.name, started, started, failed=True))
        try:
            arguments = _arguments(tool, text)
        except (ValueError, RecursionError) as error:
            result, failed = f"The arguments are not a JSON object: {error}.", True
        else:
            result, failed = await self._sessions.call(tool.host.server, tool.host.name, arguments)
        run.ended, run.failed = time.monotonic(), failed
        result, ids = self._renderer.result(tool, result, room, context.caller.salt)
        return ToolResult(result, failed), ids


def _arguments(tool: Tool, text: str) -> dict[str, Any]:
    if tool.raw:
        return {"code": text}
    return dict(tool.host.defaults if tool.host else ()) | msgspec.json.decode(text, type=dict[str, Any])
