"""One run of each feature at one size. Each returns its sample, and the units that the cost is divided by."""

import json
from dataclasses import dataclass

from benchmarks.inputs import turns
from benchmarks.inputs.texts import Texts
from benchmarks.rig.client import Client
from benchmarks.rig.dialects import request
from benchmarks.rig.processes import Failure
from harness.harmony import json_format

_BRIEF = "Very well."
_TURN_TOKENS = 60
_LONG_STOPS = ["a" * 1023 + "b", *(f"a{number}".ljust(1024, "#") for number in range(63))]


@dataclass
class Run:
    client: Client
    texts: Texts
    size: int
    requests: int

    async def repeat(self, one):
        """The same request again and again. The first is not timed."""
        await self.client.measure([one])
        return await self.client.measure([one] * self.requests)


async def output(run, dialect="chat", text=Texts.english, interval=None, **fields):
    """A long reply, a third of it reasoning."""
    turn = turns.answer(text(run.texts, run.size * 2 // 3), text(run.texts, run.size // 3))
    run.client.say(turn, interval=interval)
    sample = await run.client.measure([request(dialect, "Go on.", **fields)] * run.requests)
    return sample, len(turn.ids) * run.requests


async def output_by_frames(run, **fields):
    (before,) = await run.client.engine_counts("bytes")
    sample, _ = await output(run, **fields)
    (after,) = await run.client.engine_counts("bytes")
    return sample, (after - before) / 1024


async def arguments(run, dialect="chat", strict=False):
    """A call that writes a long file."""
    run.client.say(turn := turns.call(json.dumps({"query": run.texts.code(run.size * 4 // 5)})))
    sample = await run.client.measure([request(dialect, "Go on.", tools=turns.tools(1, strict=strict))] * run.requests)
    return sample, len(turn.ids) * run.requests


async def json_answer(run):
    """A long answer that is checked against a small schema."""
    record, value = turns.schema(5)
    run.client.say(turn := turns.answer(json.dumps({"rows": [value] * (run.size // 50)})))
    schema = {"type": "object", "properties": {"rows": {"type": "array", "items": record}}, "required": ["rows"]}
    sample = await run.client.measure([request("chat", "Go on.", response_format=json_format(schema))] * run.requests)
    return sample, len(turn.ids) * run.requests


async def stopped_output(run):
    sample, tokens = await _stopped(run, stops=4, tokens=run.size)
    return sample, tokens * run.requests


async def stop_strings(run):
    sample, _ = await _stopped(run, stops=run.size, tokens=1000)
    return sample, run.size * run.requests


async def _stopped(run, stops, tokens):
    """All stop strings but the last begin like common words, and never match."""
    words = ["the", "of", "is", "a", "in", "to"]
    strings = [*(f" {words[number % len(words)]} #{number}#" for number in range(stops - 1)), "<END>"]
    run.client.say(turn := turns.answer(run.texts.english(tokens) + ".", after_stop="<END> And more."))
    return await run.client.measure([request("chat", "Go on.", stop=strings)] * run.requests), len(turn.ids)


async def long_stop_strings(run):
    """As many and as long as a request may bring. The answer is always one character short of matching one."""
    run.client.say(turn := turns.answer("a" * 8 * run.size))
    sample = await run.client.measure([request("chat", "Go on.", stop=_LONG_STOPS)] * run.requests)
    return sample, len(turn.ids) * run.requests


async def choices_with_long_stop_strings(run):
    run.client.say(turns.answer(_BRIEF))
    sample = await run.client.measure([request("chat", "Go on.", stop=_LONG_STOPS, n=run.size)] * run.requests)
    return sample, run.size * run.requests


async def choices(run, dialect="chat", stream=True):
    run.client.say(turns.story(200))
    sample = await run.client.measure([request(dialect, "Go on.", stream=stream, n=run.size)] * run.requests)
    return sample, run.size * run.requests


async def prompt(run, dialect="chat", text=Texts.english, **fields):
    """One long message that is new each time."""
    run.client.say(turns.answer(_BRIEF))
    requests = [
        request(dialect, text(run.texts, run.size), least_prompt_tokens=run.size * 0.98, **fields)
        for _ in range(run.requests)
    ]
    return await run.client.measure(requests), run.size * run.requests


async def history(run, dialect="chat", is_new=False):
    """Many short calls and results."""

    def made():
        messages = turns.history(run.texts.salt(), [run.texts.english(_TURN_TOKENS) for _ in range(run.size)])
        return request(dialect, messages, tools=turns.tools(1), least_prompt_tokens=run.size * _TURN_TOKENS)

    run.client.say(turns.call())
    return await _new_or_repeated(run, made, is_new), run.size * run.requests


async def tools(run, dialect="chat", is_new=False, strict=False):
    def made():
        offered = turns.tools(run.size, run.texts.salt(), strict)
        return request(dialect, "Go on.", tools=offered, least_prompt_tokens=run.size * 20)

    run.client.say(turns.call())
    return await _new_or_repeated(run, made, is_new), run.size * run.requests


async def schema(run, is_new=False):
    """Each new schema has the same properties, so that one answer fits, but its own descriptions and bounds."""
    shape, value = turns.schema(run.size)

    def made():
        salt = run.texts.salt()
        properties = {name: _varied(each, salt) for name, each in shape["properties"].items()}
        form = json_format({**shape, "properties": properties})
        return request("chat", "Go on.", stream=False, response_format=form, least_prompt_tokens=run.size * 5)

    run.client.say(turns.answer(json.dumps(value)))
    return await _new_or_repeated(run, made, is_new), run.size * run.requests


def _varied(shape, salt):
    bound = {"maximum": shape["maximum"] + int(salt[:4], 16)} if "maximum" in shape else {}
    return {**shape, "description": f"Revision {salt}.", **bound}


async def _new_or_repeated(run, made, is_new):
    return await (run.client.measure([made() for _ in range(run.requests)]) if is_new else run.repeat(made()))


async def chain(run, dialect="responses", **fields):
    """Each response continues the last. The ten around the `size`th are timed."""
    run.client.say(turns.answer(_BRIEF))
    inputs, previous = [run.texts.english(_TURN_TOKENS) for _ in range(run.size + 5)], None

    async def step(number):
        nonlocal previous
        link = {"previous_response_id": previous, "least_prompt_tokens": number * _TURN_TOKENS}
        reply = await run.client.send(request(dialect, inputs[number], **link, **fields))
        previous = reply.response_id()
        return reply

    for number in range(run.size - 5):
        run.client.check(await step(number))
    async with run.client.timed() as sample:
        sample.replies = [await step(number) for number in range(run.size - 5, run.size + 5)]
    return sample, run.size * len(sample.replies)


async def streams(run, dialect="chat"):
    """Slow streams that are all open at once."""
    run.client.say(turn := turns.story(40), pace=0.05)
    requests = [request(dialect, f"Tell me story {run.texts.salt()}.") for _ in range(run.size)]
    return await run.client.measure(requests, at_once=run.size), run.size * len(turn.ids)


async def pooled(run):
    before = await run.client.engine_counts("requests")
    # Enough conversations that each engine is all but sure to get one.
    result = await prompt(Run(run.client, run.texts, run.size, max(run.requests, 20)))
    if any(old == new for old, new in zip(before, await run.client.engine_counts("requests"), strict=True)):
        raise Failure("an engine of the pool got no request")
    return result


def key(number):
    return f"benchmark-key-{number:04}"


async def keyed(run):
    """Short requests under `size` keys in turn, each with all three limits."""
    run.client.say(turns.call())
    requests = [request("chat", run.texts.english(50), tools=turns.tools(1)) for _ in range(run.size + run.requests)]
    for number, each in enumerate(requests):
        each.headers["authorization"] = f"Bearer {key(number % run.size)}"
    # Each key has its own part of the caches.
    await run.client.measure(requests[: run.size])
    sample = await run.client.measure(requests[run.size :])
    if not all("x-ratelimit-remaining-tokens" in reply.headers for reply in sample.replies):
        raise Failure("a reply was not counted against its key's limits")
    return sample, run.requests
