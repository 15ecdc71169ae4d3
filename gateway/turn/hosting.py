"""A turn's calls to tools that the gateway runs."""

import time
from typing import Any

import msgspec

from gateway.core.conversation import Tool
from gateway.core.events import Returned
from gateway.core.visit import ToolRun
from gateway.tools.toolbox import Sessions
from gateway.turn.plan import Plan


class Host:
    def __init__(self, plan: Plan) -> None:
        self._visit = plan.visit
        self._tools = plan.hosted
        self._sessions = Sessions(plan.planner.servers, plan.visit.caller.owner, plan.options.tool_thread)
        self.calls_left = plan.options.max_tool_calls
        plan.visit.at_end.append(lambda _: self._sessions.close())

    async def run(self, name: str, text: str) -> Returned:
        tool, started = self._tools[name], time.monotonic()
        assert tool.host is not None
        self.calls_left -= 1
        self._visit.tool_runs.append(run := ToolRun(tool.host.server, name, started, started, failed=True))
        try:
            arguments = _arguments(tool, text)
        except (ValueError, RecursionError) as error:
            returned = Returned(f"The arguments are not a JSON object: {error}.", failed=True)
        else:
            returned = Returned(*await self._sessions.call(tool.host.server, tool.host.name, arguments))
        run.ended, run.failed = time.monotonic(), returned.failed
        return returned


def _arguments(tool: Tool, text: str) -> dict[str, Any]:
    if tool.raw:
        return {"code": text}
    return dict(tool.host.defaults if tool.host else ()) | msgspec.json.decode(text, type=dict[str, Any])
