import asyncio

import agents
import pytest
from openai import AsyncOpenAI

from tests.clients.loop import QUESTION, check_weather_loop, get_weather, run_loop, step

agents.set_tracing_disabled(True)


def ask(gateway, model_class, tools, stream):
    async def final_output():
        async with AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="any", max_retries=0) as client:
            agent = agents.Agent(name="Helper", model=model_class("gpt-oss-20b", client), tools=tools)
            if not stream:
                return (await agents.Runner.run(agent, QUESTION)).final_output
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result.final_output

    return asyncio.run(final_output())


@pytest.mark.parametrize("model_class", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_a_tool_loop(gateway, engine, model_class, stream):
    check_weather_loop(engine, lambda: ask(gateway, model_class, [agents.function_tool(get_weather)], stream))


def test_its_shell_and_apply_patch_tools(gateway, engine, workspace, run, stream):
    class Editor:
        def update_file(self, operation):
            file = workspace / operation.path
            file.write_text(agents.apply_diff(file.read_text(), operation.diff))
            return f"Updated {operation.path}"

    def shell(request):
        return "".join(run("sh", "-c", command).stdout for command in request.data.action.commands)

    tools = [agents.ShellTool(executor=shell), agents.ApplyPatchTool(editor=Editor())]
    patched, shown = run_loop(
        engine,
        lambda: ask(gateway, agents.OpenAIResponsesModel, tools, stream),
        step("Edit it.", "apply_patch", {"type": "update_file", "path": "greeting.txt", "diff": "@@\n-Hello\n+Bye"}),
        step("Check the edit.", "shell", {"commands": ["cat greeting.txt"]}),
    )
    assert "Updated greeting.txt" in patched and shown.startswith("Bye")
