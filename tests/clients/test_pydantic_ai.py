import asyncio

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.clients.loop import QUESTION, check_weather_loop, get_weather


@pytest.mark.parametrize("model_class", [OpenAIResponsesModel, OpenAIChatModel])
def test_a_tool_loop(gateway, engine, model_class, stream):
    async def final_output():
        provider = OpenAIProvider(base_url=f"{gateway.url}/v1", api_key="any")
        async with Agent(model_class("gpt-oss-20b", provider=provider), tools=[get_weather]) as agent:
            if not stream:
                return (await agent.run(QUESTION)).output
            async with agent.run_stream(QUESTION) as result:
                return await result.get_output()

    check_weather_loop(engine, lambda: asyncio.run(final_output()))
