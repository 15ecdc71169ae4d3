"""Shows the model its own calls exactly as it sampled them, whatever header or split of a word it chose."""

import contextlib
import re
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.core.conversation import AssistantText, Call, Item, Reasoning
from gateway.core.events import Kind
from gateway.core.object_ids import REPLAY_SUFFIX
from gateway.core.output import Output
from gateway.core.token_ids import PackedIds
from gateway.harmony.history import open_loop_start
from gateway.store.calls import CallStore

_REPLAYED_ID = re.compile(rf"call_[0-9a-f]{{32}}{REPLAY_SUFFIX}")


class Sample(Struct):
    """Holds the ids of a turn that ended in calls, and what they say."""

    ids: list[int]
    reasoning: str
    preamble: str
    # The id, name and arguments of each.
    calls: list[tuple[str, str, str]]


async def keep_sample(store: CallStore, owner: str, ids: list[int], output: Output, response_id: str | None) -> None:
    calls = [(call.call_id, call.name, call.text) for call in output.of_kind(Kind.CALL)]
    sample = Sample(ids, output.text(Kind.REASONING), output.text(Kind.PREAMBLE, Kind.ANSWER), calls)
    await store.keep_sample(owner, calls[0][0], msgspec.json.encode(sample).decode(), response_id)


async def with_samples(items: list[Item], store: CallStore, owner: str) -> list[Item]:
    """Only the open tool loop is replayed, since the model must not see the reasoning of earlier turns."""
    wanted = [item.id for item in items if type(item) is Call and item.id.endswith(REPLAY_SUFFIX)]
    if not wanted:
        return items
    start = open_loop_start(items)
    wanted = [item.id for item in items[start:] if isinstance(item, Call) and _REPLAYED_ID.fullmatch(item.id)]
    samples = await store.samples(owner, wanted)
    replayed, turn = items[:start], list[Reasoning | AssistantText | Call]()
    for item in items[start:]:
        if isinstance(item, Reasoning | AssistantText | Call):
            turn.append(item)
        else:
            replayed += [*_as_sampled(turn, samples), item]
            turn = []
    return [*replayed, *turn]


def _as_sampled(turn: Sequence[Reasoning | AssistantText | Call], samples: dict[str, str]) -> Sequence[Item]:
    calls = [item for item in turn if isinstance(item, Call)]
    if not calls or calls[0].id not in samples:
        return turn
    sample = msgspec.json.decode(samples[calls[0].id], type=Sample)
    reasoning = "\n".join(item.text for item in turn if isinstance(item, Reasoning))
    preamble = "\n".join(item.text for item in turn if isinstance(item, AssistantText))
    # A client that drops the reasoning has not changed it.
    is_unchanged = (
        reasoning.strip() in ("", sample.reasoning.strip())
        and preamble.strip() == sample.preamble.strip()
        and [(call.id, call.name, _value(call.arguments)) for call in calls]
        == [(call_id, name, _value(arguments)) for call_id, name, arguments in sample.calls]
    )
    if not is_unchanged:
        return turn
    return [replace(call, sampled=PackedIds.of(() if at else sample.ids)) for at, call in enumerate(calls)]


def _value(arguments: str) -> bytes | str:
    """Many clients parse the arguments and write them again."""
    with contextlib.suppress(ValueError, RecursionError):
        return msgspec.json.encode(msgspec.json.decode(arguments), order="sorted")
    return arguments
