"""Replaces a long conversation with the model's own summary of it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.conversation import Call, Conversation, Instruction, Item, Summary, UserText
from gateway.core.errors import ContextOverflow, InvalidModelOutput
from gateway.core.events import Compacted, Event, Finished, Kind, Usage
from gateway.core.options import Sampling, ToolChoice, TurnOptions
from gateway.core.output import Output
from gateway.turn.plan import Plan
from gateway.turn.planner import Planner
from gateway.turn.runner import Turns

StartTurns = Callable[[Conversation, TurnOptions], Awaitable[Turns]]

_REQUEST = Instruction(
    "The conversation so far is about to be replaced by your summary of it. Write that summary now, and do nothing "
    "else. Give the user's requests and constraints, what was done and found, the exact names, paths and values that "
    "are still needed, and what remains to do."
)
_LEAD = "The earlier conversation was replaced by this summary of it, which you wrote. Go on from there.\n\n"
_HEADER_CHARS = 16
_MOST_RESERVED_TOKENS = 4096
# Each of several passes reads at least this share of the context, or one request could make them by the thousand.
_LEAST_SHARE_A_PASS = 1 / 16
_NO_ROOM = "the instructions and tools leave no room to summarise the conversation."


async def start_with_compaction(
    planner: Planner, start: StartTurns, conversation: Conversation, options: TurnOptions
) -> Turns:
    """Puts a summary before the turn, if one is asked for or the conversation is past its threshold."""
    threshold = options.compaction.threshold(planner.context_length) if options.compaction else 0
    if not options.only_compacts and await planner.fits(conversation, threshold + 1):
        return await start(conversation, options)
    summariser = Summariser(planner, start, conversation, options)
    first = await summariser.next_pass(None)
    return CompactingTurns(first.plan, summariser, first, start, conversation, options)


def apply_summary(before: Sequence[Item], summary: Summary) -> list[Item]:
    """Returns what the model is shown in place of `before`."""
    kept: list[Item] = []
    chars_left = summary.kept_chars
    for item in reversed(before):
        if isinstance(item, Instruction):
            kept.append(item)
        elif isinstance(item, UserText) and not item.is_summary:
            chars_left -= len(item.text) + _HEADER_CHARS
            kept += [item] if chars_left >= 0 else []
    return [*reversed(kept), UserText(_LEAD + summary.text, is_summary=True), *map(UserText, summary.open_request)]


class Summariser:
    """Plans the passes over a conversation. Each reads the summary so far, and as much of the rest as fits."""

    def __init__(self, planner: Planner, start: StartTurns, conversation: Conversation, options: TurnOptions) -> None:
        self._planner = planner
        self._start = start
        # Tools and effort stay as they are, so that the engine's cache covers the prompt.
        self._conversation = replace(conversation, format=None, prefill=None)
        self._context_length = planner.context_length
        sampling = options.sampling
        self._options = TurnOptions(
            Sampling(seed=sampling.seed, priority=sampling.priority, is_background=sampling.is_background),
            ToolChoice(allowed=frozenset()),
            cache_key=options.cache_key,
        )
        self._instructions = list(takewhile(lambda item: isinstance(item, Instruction), conversation.items))
        self.unread = conversation.items[len(self._instructions) :]

    async def next_pass(self, summary_so_far: str | None) -> Turns:
        known = [UserText(_LEAD + summary_so_far, is_summary=True)] if summary_so_far else []
        lead = [*self._instructions, *known]
        spare = int(self._context_length * _LEAST_SHARE_A_PASS)
        if not (await self._fits(lead, spare) or await self._fits([*lead, *self.unread])):
            raise ContextOverflow(_NO_ROOM)
        while not (count := await self._fitting_count(lead)) and self.unread:
            self.unread[:1] = _halves(self.unread[0])
        items, self.unread = self.unread[:count], self.unread[count:]
        return await self._start(self._asking([*lead, *items]), self._options)

    async def _fitting_count(self, lead: list[Item]) -> int:
        fitting, too_many, count = 0, len(self.unread) + 1, len(self.unread)
        while too_many - fitting > 1:
            if await self._fits([*lead, *self.unread[:count]]):
                fitting = count
            else:
                too_many = count
            count = (fitting + too_many) // 2
        return fitting

    async def _fits(self, items: list[Item], spare: int = 0) -> bool:
        room = self._context_length - min(_MOST_RESERVED_TOKENS, self._context_length // 8) - spare
        return await self._planner.fits(self._asking(items), room)

    def _asking(self, items: list[Item]) -> Conversation:
        return replace(self._conversation, items=[*items, _REQUEST])


def _halves(item: Item) -> list[Item]:
    field = "arguments" if isinstance(item, Call) else "text"
    text: str = getattr(item, field)
    if len(text) < 2:
        raise ContextOverflow(_NO_ROOM)
    return [replace(item, **{field: half}) for half in (text[: len(text) // 2], text[len(text) // 2 :])]


class CompactingTurns(Struct):
    """Summarises a conversation. Unless only that was asked for, the turn then goes on from the summary."""

    plan: Plan
    summariser: Summariser
    first_pass: Turns
    start: StartTurns
    conversation: Conversation
    options: TurnOptions

    async def stream(self, choice: int = 0) -> AsyncGenerator[list[Event]]:
        yield [compacted := await self._summarise()]
        if turns := await self._turns_after(compacted.summary):
            async with aclosing(turns.stream()) as batches:
                async for events in batches:
                    yield events
        else:
            yield [Finished("stop", Usage())]

    async def whole(self, choice: int = 0) -> list[Event]:
        compacted = await self._summarise()
        turns = await self._turns_after(compacted.summary)
        return [compacted, *(await turns.whole() if turns else [Finished("stop", Usage())])]

    async def _summarise(self) -> Compacted:
        turns, usage = self.first_pass, Usage()
        while True:
            output = Output(await turns.whole())
            text = output.text(Kind.PREAMBLE, Kind.ANSWER)
            if output.finished.reason == "length" or not text.strip():
                raise InvalidModelOutput("The model wrote no complete summary, so the conversation was not compacted.")
            usage += output.finished.usage
            if not self.summariser.unread:
                return Compacted(self._summary(text), usage)
            turns = await self.summariser.next_pass(text)

    def _summary(self, text: str) -> Summary:
        if self.options.only_compacts:
            # At about four characters a token, an eighth of the context.
            return Summary(text, [], kept_chars=self.plan.context_length // 2)
        latest = takewhile(lambda item: isinstance(item, UserText | Instruction), reversed(self.conversation.items))
        open_request = [item.text for item in latest if isinstance(item, UserText) and not item.is_summary]
        return Summary(text, open_request[::-1], kept_chars=0)

    async def _turns_after(self, summary: Summary) -> Turns | None:
        if self.options.only_compacts:
            return None
        items = apply_summary(self.conversation.items, summary)
        return await self.start(replace(self.conversation, items=items), self.options)
