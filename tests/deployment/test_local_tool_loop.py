"""What `make run MODEL=FILE` serves: a streamed tool loop from a real llama-server, with no other setting."""

import os

from harness.gateway import Gateway
from harness.harmony import tool
from harness.real_engines import llama_server


def test_the_sdk_streams_a_call_and_then_the_answer(scripted_gguf):
    path = os.pathsep.join([os.path.dirname(llama_server()), os.environ["PATH"]])
    messages = [{"role": "user", "content": "Weather in Paris?"}]

    def turn():
        with gateway.sdk.chat.completions.stream(model="tiny", messages=messages, tools=[tool(strict=True)]) as events:
            pieces = [event.delta for event in events if event.type == "content.delta"]
            return events.get_final_completion().choices[0], pieces

    # llama-server's own variable: it would otherwise take every core.
    with Gateway("--model", scripted_gguf, environment={"PATH": path, "LLAMA_ARG_THREADS": "1"}) as gateway:
        gateway.wait_until_ready()
        first, _ = turn()
        (call,) = first.message.tool_calls
        assert (call.function.name, call.function.parsed_arguments) == ("get_weather", {"city": "Paris"})
        assert (first.finish_reason, first.message.reasoning) == ("tool_calls", "Let me ponder")
        messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": "sunny"}]
        second, pieces = turn()
        assert (second.finish_reason, "".join(pieces)) == ("stop", "It is sunny \U0001f324 today.")
