import shutil
from pathlib import Path

import pytest

from tests.clients.loop import QUESTION, check_weather_loop


@pytest.mark.parametrize("api", ["responses", "responses-unstored", "chat", "compatible"])
def test_a_tool_loop(node_modules, gateway, engine, workspace, run, api, stream):
    # Node looks for packages beside the script.
    script = shutil.copy(Path(__file__).with_name("ai_sdk.mjs"), workspace)
    (workspace / "node_modules").symlink_to(node_modules)
    command = ("node", script, f"{gateway.url}/v1", api, "streamed" if stream else "whole", QUESTION)
    check_weather_loop(engine, lambda: run(*command).stdout)
