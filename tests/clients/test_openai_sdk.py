import json

from harness.harmony import tool
from harness.responses import function
from tests.clients.loop import QUESTION, check_weather_loop, get_weather


def test_a_responses_loop(gateway, engine, stream):
    def respond(**request):
        if not stream:
            return gateway.sdk.responses.create(**request)
        with gateway.sdk.responses.stream(**request) as events:
            return events.get_final_response()

    def client():
        items = [{"role": "user", "content": QUESTION}]
        while not (response := respond(model="gpt-oss-20b", input=items, tools=[function()])).output_text:
            call = response.output[-1]
            result = get_weather(**json.loads(call.arguments))
            items += [*response.output, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
        return response.output_text

    check_weather_loop(engine, client)


def test_a_chat_loop(gateway, engine, stream):
    def reply(**request):
        if not stream:
            return gateway.sdk.chat.completions.create(**request).choices[0].message
        with gateway.sdk.chat.completions.stream(**request) as events:
            return events.get_final_completion().choices[0].message

    def client():
        messages = [{"role": "user", "content": QUESTION}]
        while (message := reply(model="gpt-oss-20b", messages=messages, tools=[tool(strict=True)])).tool_calls:
            (call,) = message.tool_calls
            result = get_weather(**json.loads(call.function.arguments))
            messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        return message.content

    check_weather_loop(engine, client)
