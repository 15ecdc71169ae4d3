"""Holds a turn's output to what its request demanded."""

from msgspec import Struct

from gateway.core.errors import InvalidModelOutput, InvalidRequest
from gateway.core.events import Finished, Kind
from gateway.core.output import Output
from gateway.core.stats import RequestStats
from gateway.turn.checks import Check, Checker
from gateway.turn.plan import OutputConstraints


class OutputValidator(Struct):
    """Checks one turn's calls and answer against the request's schemas, before the client hears of their end."""

    constraints: OutputConstraints
    checker: Checker
    output: Output
    stats: RequestStats
    _messages_seen: int = 0

    async def check_new_messages(self) -> None:
        """A client may run a call as soon as the next message opens."""
        messages, names = self.output.messages, self.constraints.names
        while self._messages_seen < len(messages):
            await self._check_last_seen_call()
            message = messages[self._messages_seen]
            self._messages_seen += 1
            if message.kind is Kind.CALL and names is not None and message.name not in names:
                raise self._invalid(f"The model called {message.name[:300]!r}, which tool_choice does not allow.")

    async def check_end(self, finished: Finished) -> None:
        if finished.reason == "length":
            return
        try:
            await self._check_whole_turn(awaits_client=finished.reason == "calls")
        except InvalidModelOutput as error:
            if finished.stop_string:
                raise InvalidRequest(f"A stop string cut the answer short. {error.message}", param="stop") from error
            raise

    async def _check_whole_turn(self, *, awaits_client: bool) -> None:
        constraints = self.constraints
        if constraints.call_required and not self.output.of_kind(Kind.CALL):
            raise self._invalid("The model called no tool, although tool_choice demands it.")
        await self._check_last_seen_call()
        if constraints.answer and (
            (answer := constraints.prefill + self.output.text(Kind.ANSWER)) or not awaits_client
        ):
            await self._check(constraints.answer, answer, "answer does not fit the response format")

    async def _check_last_seen_call(self) -> None:
        call = self.output.messages[self._messages_seen - 1] if self._messages_seen else None
        if call and call.kind is Kind.CALL and (check := self.constraints.arguments.get(call.name)):
            await self._check(check, call.text, f"call to {call.name!r} does not fit the tool's schema")

    async def _check(self, check: Check, text: str, complaint: str) -> None:
        if problem := await self.checker.violation(check, text):
            raise self._invalid(f"The model's {complaint}: {problem}.")

    def _invalid(self, message: str) -> InvalidModelOutput:
        self.stats.violations += 1
        return InvalidModelOutput(message)
