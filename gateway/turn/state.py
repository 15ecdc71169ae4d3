"""A turn as a synchronous state machine. Ids go in and events come out, and it says what is to be done next.

Whatever makes a turn go on (a lost engine, a stop rule, an empty turn, a tool's result), the next engine is sent the
prompt and the token log, whose last span is a suffix that the state has appended.
"""

import sys
from collections.abc import Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.conversation import JsonFormat
from gateway.core.events import (
    LEAST_LOGPROB,
    Event,
    Finished,
    FinishReason,
    Kind,
    Logprob,
    Opened,
    Repair,
    Sampled,
)
from gateway.core.output import Output, OutputMessage
from gateway.engines.base import Batch
from gateway.generation.continuation import Continuation, TokenRequest
from gateway.harmony import tokenizer
from gateway.harmony.grammar.turn import EntryPoint, TurnShape, opening_ids
from gateway.harmony.markers import CALL, END, START, STOPS
from gateway.harmony.parser import Parser
from gateway.turn.logprobs import LogprobBuffer
from gateway.turn.plan import Plan
from gateway.turn.stop_rules import STOP_RULES

# A model that no grammar holds may start to reason again, each time that it is stopped.
_MOST_REASONING_CUTS = 2


class Generate(Struct):
    """Asks the runner to `feed` the state an engine's ids, and then to call `end_generation`."""


class RunTool(Struct):
    """Asks the runner to run a hosted tool, and to pass its message to `add_result`."""

    call: OutputMessage
    # In tokens. The other half of the context that is left is for the answer.
    room: int


Step = Generate | RunTool | Finished


class _Ending(Enum):
    """Says why a generation ended."""

    STOPPED = auto()
    STOP_STRING = auto()
    STOP_TOKEN = auto()
    STOP_TOKEN_IN_CALL = auto()
    REASONING_CUT = auto()
    LENGTH = auto()


class TurnState(Continuation):
    """Holds all that is known of one choice's turn, and is the only one to change it."""

    def __init__(self, plan: Plan, seed_offset: int = 0) -> None:
        options, shape = plan.options, plan.shape
        super().__init__(plan.prompt, options, plan.context_length, seed_offset)
        self.output = Output()
        self._plan = plan
        self._parser = Parser(
            plan.functions,
            raw_functions=[tool.name for tool in shape.tools if tool.raw],
            hide_preambles=shape.format is not None,
            json_answer=isinstance(shape.format, JsonFormat),
            one_call=not shape.parallel,
            hosted=plan.hosted,
            may_call_hosted=options.max_tool_calls > 0,
            new_call_id=plan.new_call_id,
        )
        self._rules = [rule for kind in STOP_RULES if (rule := kind.for_turn(options))]
        self._logprobs = None if options.sampling.top_logprobs is None else LogprobBuffer()
        self._hosted_calls_left = options.max_tool_calls
        # None while the model is to go on.
        self._ending: _Ending | None = None
        self._stop_string: str | None = None
        # These two count since the last tool's result.
        self._may_rescue = not (options.is_unbroken or options.sampling.fixes_length)
        self._reasoning_cuts = 0
        if plan.prefill:
            self._parser.begin_inside(
                Kind.ANSWER if shape.entry is EntryPoint.ANSWER else Kind.REASONING, plan.prefill.text
            )
        self._begin_message(shape, is_open=plan.prefill is not None)

    @property
    def repairs(self) -> list[tuple[int, Repair]]:
        return self._parser.repairs

    @property
    def sample(self) -> list[int] | None:
        """Of a turn that has ended in calls: its ids as the next prompt is to hold them, if they are to be kept."""
        plan, parser = self._plan, self._parser
        if not (plan.options.keeps_sample and parser.calls) or plan.prefill or self.usage.prompt > plan.prompt.count:
            return None
        ids = self.log.ids[: parser.position]
        return list(ids) if plan.options.is_unbroken and ids[-1] in STOPS else [*ids[: parser.text_end], CALL]

    @property
    def wants_tokens(self) -> bool:
        return self._ending is None and self._room() > 0

    def next_step(self) -> Step:
        parser, ending = self._parser, self._ending
        if ending is None:
            return Generate()
        if ending is _Ending.REASONING_CUT and self._reasoning_cuts < _MOST_REASONING_CUTS:
            self._reasoning_cuts += 1
            return self._demand_call_or_answer()
        if ending in (_Ending.LENGTH, _Ending.REASONING_CUT, _Ending.STOP_TOKEN_IN_CALL):
            return self._finished("length")
        if parser.hosted_call:
            return RunTool(self.output.messages[-1], self._context_left() // 2)
        if parser.calls or parser.has_content or ending is _Ending.STOP_TOKEN or not self._may_rescue:
            return self._finished("calls" if parser.calls else "stop")
        self._may_rescue = False
        parser.note(Repair.EMPTY_TURN)
        return self._demand_call_or_answer()

    def request(self, *, whole_characters: bool) -> TokenRequest:
        if whole_characters and self._parser.partial:
            self._drop_partial_character()
        return super().request(whole_characters=whole_characters)

    def feed(self, batch: Batch) -> list[Event]:
        parser, usage, ids = self._parser, self.usage, batch.ids
        start = parser.position
        parser.is_constrained = batch.is_constrained
        if batch.replaces_invalid_text:
            self._refuse_break("llama.cpp gave up at a token that is not UTF-8")
            parser.note(Repair.INVALID_UTF8)
        self.log.append("inserted" if batch.replaces_invalid_text else "sampled", ids)
        events = self._parse(ids) if start + len(ids) < self._next_check else self._feed_with_checks(batch)
        # Ids after the turn's end do not count.
        usage.completion += batch.count if parser.position == start + len(ids) else parser.position - start
        usage.reasoning = parser.reasoning_tokens
        if batch.cached is not None:
            self._count_cached(batch.cached)
        if (parser.done or batch.finish) and self._ending is None:
            self._ending = _Ending.STOPPED if parser.done or batch.finish == "stop" else _Ending.LENGTH
        if self._ending:
            is_engines_own = self._ending in (_Ending.STOPPED, _Ending.LENGTH) and parser.position >= len(self.log.ids)
            self.ends_before_engine = not is_engines_own
        if self._options.reports_tokens:
            events.insert(0, self._report(batch, start))
        self.output.add(events)
        return events

    def end_generation(self) -> list[Event]:
        """Closes the open message, and releases all that was held back."""
        self._ending = self._ending or _Ending.LENGTH
        if self._ending is _Ending.STOP_STRING:
            return []
        events = self._parser.finish(cut=self._ending not in (_Ending.STOPPED, _Ending.STOP_TOKEN))
        if self._logprobs:
            self._logprobs.take(END, None, events)
        events = self._checked(events)
        for rule in self._rules:
            events += rule.flush()
        self.output.add(events)
        return events

    def interrupt(self) -> None:
        """An engine starts a grammar at its first token, so the next one gets what is left of it. In JSON, none is."""
        parser, grammar = self._parser, self._grammar
        if grammar or parser.partial:
            self._refuse_break("the engine was lost, and another would go on under another grammar or character")
        if grammar and parser.in_header:
            # The client has seen none of a header, so it is written again.
            length, shape = len(self.log.ids), self._shape
            entry = EntryPoint.CHANNEL if grammar.entry is EntryPoint.CHANNEL else EntryPoint.ROLE
            self._close_message()
            self._begin_message(replace(shape, entry=entry, may_answer=shape.may_answer and not parser.calls))
            self.usage.completion += min(len(self.log.ids) - length, self._room())
        elif grammar:
            entries = {Kind.REASONING: EntryPoint.REASONING, Kind.PREAMBLE: EntryPoint.PREAMBLE}
            entries |= {} if grammar.format else {Kind.ANSWER: EntryPoint.ANSWER}
            rest = entries.get(parser.open_kind) if parser.open_kind and not parser.partial else None
            self._grammar = replace(grammar, entry=rest) if rest else None

    def add_result(self, message: Sequence[int]) -> None:
        """Closes the hosted call and follows it with the tool's message, which counts as input."""
        plan, parser = self._plan, self._parser
        self._hosted_calls_left -= 1
        if parser.calls:
            # The model has also called one of the client's tools, whose result it needs first.
            parser.resume(parser.position)
            return
        start = parser.text_end
        self.log.append("result", [CALL, *message], start)
        parser.resume_after_result(len(self.log.ids), may_call_hosted=self._hosted_calls_left > 0)
        self._close_message()
        self.usage.prompt += len(self.log.ids) - start - 1
        self._may_rescue, self._reasoning_cuts = True, 0
        tools = tuple(tool for tool in plan.shape.tools if self._hosted_calls_left or tool.name not in plan.hosted)
        may_reason = all(rule.allows_reasoning(parser) for rule in self._rules)
        # The call has met what tool_choice demands.
        self._begin_message(replace(plan.shape, tools=tools, may_answer=True, may_reason=may_reason))

    def _parse(self, ids: Sequence[int]) -> list[Event]:
        parser, sampling = self._parser, self.sampling
        start = parser.position
        events = parser.feed(ids)
        # A request for a fixed length gets the tokens after the turn's end too, so that a benchmark sees them arrive.
        if parser.done and (sampling.ignore_eos or parser.position - self.log.opening_length < sampling.min_tokens):
            parser.read_on_as_text(() if sampling.ignore_eos else STOPS)
            return events + parser.feed(ids[parser.position - start :])
        return events

    def _feed_with_checks(self, batch: Batch) -> list[Event]:
        parser, ids, at = self._parser, batch.ids, 0
        events: list[Event] = []
        while at < len(ids) and not parser.done and self._ending is None:
            piece = ids[at : at + max(1, self._next_check - parser.position)]
            new = self._parse(piece)
            if self._logprobs:
                self._logprobs.take(piece[0], batch.logprobs[at], new)
            at += len(piece)
            events += self._checked(new) if parser.position >= self._next_check or parser.done else new
        return events

    def _checked(self, events: list[Event]) -> list[Event]:
        parser = self._parser
        for rule in self._rules:
            events = rule.filter(events)
            stop = rule.check(parser, self.log)
            if stop and stop.stop_string:
                self._ending, self._stop_string = _Ending.STOP_STRING, stop.stop_string
            elif stop and stop.ends == "turn" and self._ending is None:
                cuts_call = parser.open_kind is Kind.CALL and not parser.done
                self._ending = _Ending.STOP_TOKEN_IN_CALL if cuts_call else _Ending.STOP_TOKEN
                events = [event for event in events if isinstance(event, Opened) and event.kind is Kind.CALL]
            elif stop and self._ending is None and not parser.done:
                self._ending = _Ending.REASONING_CUT
                if stop.repair:
                    parser.note(stop.repair)
        self._schedule_check()
        return events

    def _schedule_check(self) -> None:
        distances = [1] if self._logprobs else [rule.tokens_until_check(self._parser) for rule in self._rules]
        self._next_check = self._parser.position + min(distances, default=sys.maxsize)

    def _report(self, batch: Batch, start: int) -> Sampled:
        ids = batch.ids[: self._parser.position - start]
        logprobs = [
            replace(scored, ids=(token,)) if scored else Logprob((token,), LEAST_LOGPROB)
            for token, scored in zip(ids, batch.logprobs, strict=False)
        ]
        rebuilt = [start - self.log.opening_length + at for at in batch.rebuilt if at < len(ids)]
        return Sampled(ids, logprobs, rebuilt, replace(self.usage))

    def _demand_call_or_answer(self) -> Generate:
        """With tools at hand, forcing the final channel would invite an invented answer, so it is the last resort."""
        shape = self._shape
        may_call = shape.tools and not (self._reasoning_cuts > 1 and shape.may_answer)
        self._close_message()
        self._begin_message(
            replace(shape, entry=EntryPoint.CHANNEL if may_call else EntryPoint.ANSWER, may_reason=False)
        )
        return Generate()

    def _close_message(self) -> None:
        """Supersedes what came after the last text, such as a stop token, with the start of the next message."""
        start = self._parser.text_end
        self._parser.resume(start)
        self._insert([END, START, *tokenizer.encode("assistant")] if start or self._plan.prefill else [], start)

    def _begin_message(self, shape: TurnShape, *, is_open: bool = False) -> None:
        self._shape = shape
        self._grammar = shape if self._plan.uses_grammar else None
        self._ending, self.ends_before_engine = None, False
        if not is_open and (ids := opening_ids(shape.entry)):
            self._insert(ids)
        self._schedule_check()

    def _insert(self, ids: list[int], start: int | None = None) -> None:
        self.log.append("inserted", ids, start)
        self._parser.feed(ids)

    def _drop_partial_character(self) -> None:
        length = len(self.log.ids)
        self.log.append("inserted", *tokenizer.without_last_bytes(self.log.ids, len(self._parser.partial)))
        self.usage.completion += len(self.log.ids) - length
        self._parser.drop_partial_character(len(self.log.ids))
        self._schedule_check()

    def _finished(self, reason: FinishReason) -> Finished:
        self.usage.reasoning = min(self._parser.reasoning_tokens, self.usage.completion)
        return Finished(reason, self.usage, self._stop_string)
