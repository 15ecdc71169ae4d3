import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from tests.clients.loop import QUESTION, check_weather_loop, get_weather


@pytest.mark.parametrize("responses", [True, False], ids=["responses", "chat"])
def test_a_tool_loop(gateway, engine, responses, stream):
    model = ChatOpenAI(
        model="gpt-oss-20b",
        base_url=f"{gateway.url}/v1",
        api_key="any",
        use_responses_api=responses,
        streaming=stream,
        max_retries=0,
    )
    agent = create_agent(model, [get_weather])
    # Over Chat it parses the arguments and writes them again with spaces, however the model wrote them.
    colon = ":" if responses else ": "
    check_weather_loop(engine, lambda: agent.invoke({"messages": [("user", QUESTION)]})["messages"][-1].text, colon)
