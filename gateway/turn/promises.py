"""What a request demands of the output. A grammar only makes that likely: engines skip keywords, or all of it."""

from msgspec import Struct

from gateway.core.errors import InvalidModelOutput
from gateway.core.events import Event, Kind, Opened, Text
from gateway.core.visit import Visit
from gateway.turn.checks import Check, Checker


class Promises(Struct, frozen=True):
    # None lets calls pass under any name.
    names: frozenset[str] | None
    call_required: bool
    arguments: dict[str, Check]
    answer: Check | None
    # Tools whose input only the engine's grammar can hold.
    unchecked: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.names or self.call_required or self.arguments or self.answer or self.unchecked)


class Witness:
    """Sees one turn's events before the client does."""

    def __init__(self, promises: Promises, checker: Checker, visit: Visit) -> None:
        self._visit = visit
        self._promises = promises
        self._checker = checker
        self._calls: list[tuple[str, list[str]]] = []
        self._answer: list[str] = []
        self._calls_verified = 0
        self.grammar_was_lost = False

    async def see(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Text):
                if event.kind is Kind.CALL:
                    self._calls[-1][1].append(event.text)
                elif event.kind is Kind.ANSWER:
                    self._answer.append(event.text)
            elif isinstance(event, Opened):
                # A client may run a call as soon as the next message opens.
                await self._verify_calls()
                self._see_opening(event)

    def _see_opening(self, event: Opened) -> None:
        names = self._promises.names
        if event.kind is Kind.CALL:
            if names is not None and event.name not in names:
                raise self._broken(f"The model called {event.name[:300]!r}, which tool_choice does not allow.")
            self._calls.append((event.name, []))
        elif event.kind is Kind.ANSWER and self._answer:
            self._answer.append("\n")

    async def _verify_calls(self) -> None:
        for name, pieces in self._calls[self._calls_verified :]:
            if self.grammar_was_lost and name in self._promises.unchecked:
                raise self._broken(
                    f"The engine failed during a call to {name!r}, whose grammar can't go on from there."
                )
            if check := self._promises.arguments.get(name):
                await self._hold_to(check, pieces, f"call to {name!r} does not fit the tool's schema")
        self._calls_verified = len(self._calls)

    async def verify(self, *, awaits_client: bool) -> None:
        """For a turn that the model ended itself."""
        promises = self._promises
        if promises.call_required and not self._calls:
            raise self._broken("The model called no tool, although tool_choice demands it.")
        await self._verify_calls()
        if promises.answer and (self._answer or not awaits_client):
            await self._hold_to(promises.answer, self._answer, "answer does not fit the response format")

    async def _hold_to(self, check: Check, pieces: list[str], complaint: str) -> None:
        if problem := await self._checker.violation(check, "".join(pieces)):
            raise self._broken(f"The model's {complaint}: {problem}.")

    def _broken(self, message: str) -> InvalidModelOutput:
        self._visit.violations += 1
        return InvalidModelOutput(message)
