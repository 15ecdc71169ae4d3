"""A short conversation with tools, to compare header forms and the grammar on the model at hand."""

import msgspec

from gateway.core.context import RequestContext
from gateway.core.conversation import AssistantText, Call, Conversation, Item, Reasoning, Result, Tool, UserText
from gateway.core.events import Kind
from gateway.core.options import TurnOptions
from gateway.core.output import Output, OutputMessage
from gateway.routing.catalog import Model
from gateway.turn.service import TurnService

_CITY = b'{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}'
_TOOLS = (
    Tool("get_weather", "The weather in a city now.", _CITY),
    Tool("get_time", "The local time in a city.", _CITY),
)
# A question, the call that it needs, and that call's result.
_ROUNDS = (
    ("What is the weather in Paris?", "get_weather", "paris", "Sunny, 21 C"),
    ("What time is it in Tokyo?", "get_time", "tokyo", "09:40"),
    ("And what is the weather there?", "get_weather", "tokyo", "Rain, 14 C"),
)
STEPS = 2 * len(_ROUNDS)
_MAX_TOKENS = 1024


async def steps_passed(turns: TurnService, model: Model) -> int:
    """Each round is a right call, then an answer. The loop ends at its first wrong step."""
    items: list[Item] = []
    for number, (question, function, city, result) in enumerate(_ROUNDS):
        items.append(UserText(question))
        items += await _turn(turns, model, items)
        call = items[-1]
        if not (isinstance(call, Call) and call.name == function and city in _city_in(call.arguments)):
            return 2 * number
        items.append(Result(call.id, result))
        items += await _turn(turns, model, items)
        if not isinstance(items[-1], AssistantText):
            return 2 * number + 1
    return STEPS


async def _turn(turns: TurnService, model: Model, items: list[Item]) -> list[Item]:
    conversation, options = Conversation(items, _TOOLS, effort="low"), TurnOptions(max_tokens=_MAX_TOKENS)
    runner = await turns.start(RequestContext(), model, conversation, options)
    return [_item(message) for message in Output(await runner.whole()).messages]


def _item(message: OutputMessage) -> Item:
    if message.kind is Kind.CALL:
        return Call("call", message.name, message.text)
    return Reasoning(message.text) if message.kind is Kind.REASONING else AssistantText(message.text)


def _city_in(arguments: str) -> str:
    try:
        return msgspec.json.decode(arguments, type=dict[str, str]).get("city", "").lower()
    except ValueError:
        return ""
