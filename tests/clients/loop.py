"""The model's side of a tool loop, and what the prompts of that loop must hold."""

import json
import re

from harness.harmony import NEXT, answer

QUESTION = "What is the weather in Oslo?"
ANSWER = "All done."


def step(thought, tool, arguments, colon=":"):
    """Reasoning and a call, spelled as the gateway spells them in a prompt. A string is a custom tool's input."""
    header = f"<|channel|>commentary to=functions.{tool}"
    if not isinstance(arguments, str):
        header, arguments = f"{header} json", json.dumps(arguments, separators=(",", colon), ensure_ascii=False)
    return f"<|channel|>analysis<|message|>{thought}{NEXT}{header}<|message|>{arguments}<|call|>"


def result_of(engine, number, output):
    """The tool's result, once the next prompt is seen to be this one, the model's output, that result and no more."""
    tool = re.search(r"to=(functions\.[\w.]+)", output)[1]
    start = f"{engine.prompt(number)}{output}<|start|>{tool} to=assistant<|channel|>commentary<|message|>"
    following = engine.prompt(number + 1)
    assert following[: len(start)] == start
    result, _, rest = following.removeprefix(start).partition(NEXT)
    assert "<|" not in result and not rest
    return result


def run_script(engine, client, *outputs):
    """`client` runs the whole loop and returns the final text."""
    engine.say(*outputs, answer(ANSWER))
    assert client() == ANSWER
    assert len(engine.requests) == len(outputs) + 1


def run_loop(engine, client, *steps):
    """The result of each step, as the model is shown it."""
    run_script(engine, client, *steps)
    return [result_of(engine, number, output) for number, output in enumerate(steps)]


def check_weather_loop(engine, client, colon=":"):
    """Two calls, so that the first one's reasoning has to last beyond the next request."""
    steps = [step(f"I need the sky over {city}.", "get_weather", {"city": city}, colon) for city in ("Oslo", "Tromsø")]
    assert run_loop(engine, client, *steps) == ["Snow in Oslo.", "Snow in Tromsø."]
    assert QUESTION in engine.prompt(0) and "type get_weather = " in engine.prompt(0)


def get_weather(city: str) -> str:
    """Tells the weather in a city."""
    return f"Snow in {city}."
