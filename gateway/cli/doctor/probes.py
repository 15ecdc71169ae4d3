"""Single questions put to an engine, each with advice for a bad answer."""

import datetime
import secrets
from contextlib import aclosing
from typing import Literal

from msgspec import Struct

from gateway.core.conversation import ChoiceFormat, Conversation, UserText
from gateway.core.errors import ContextOverflow, EngineRefusal
from gateway.core.options import Sampling
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch, Engine, Generation
from gateway.generation.grammars import Grammars
from gateway.harmony import tokenizer
from gateway.harmony.grammar.turn import TurnShape
from gateway.harmony.markers import CALL, CHANNEL, END, MESSAGE, RETURN, spelling
from gateway.harmony.renderer import Renderer

# Less does not hold a coding agent's first few turns.
_AGENT_CONTEXT = 32768


class Finding(Struct):
    """A finding is one line of the doctor's report, with advice if something is amiss."""

    grade: Literal["ok", "warn", "FAIL"]
    text: str
    advice: str = ""


class Probes:
    """Puts the doctor's questions to one engine."""

    def __init__(self, engine: Engine, length_is_reported: bool) -> None:
        self._engine = engine
        self._length_is_reported = length_is_reported
        self._renderer = Renderer("plain")

    async def token_ids(self) -> Finding:
        ids = (await self._generate(Generation(self._prompt("Say hello."), 8, Sampling(temperature=0)))).ids
        if ids[:1] == [CHANNEL] and MESSAGE in ids:
            return Finding("ok", "ids come back, and they open a Harmony message")
        return Finding(
            "FAIL", f"the reply opens with {tokenizer.decode(ids)!r}", "Check that the engine serves gpt-oss."
        )

    async def stop_ids(self) -> Finding:
        for stop in (RETURN, CALL):
            reply = await self._generate(Generation(self._prompt("Say hello."), 4, Sampling(0, logit_bias={stop: 100})))
            if stop in reply.ids[:-1] or reply.finish != "stop":
                advice = (
                    "Something drops stop_token_ids or logit_bias. Point the gateway at the engine, not at a router."
                )
                return Finding("FAIL", f"the engine does not stop at {spelling(stop)}", advice)
        return Finding("ok", f"the engine stops at {spelling(RETURN)} and {spelling(CALL)}")

    async def context_length(self) -> Finding:
        length = self._engine.context_length
        if self._length_is_reported and not await self._refuses(PackedIds.of(tokenizer.encode(" a") * (length + 64))):
            advice = "A cut prompt breaks Harmony. Turn truncation off (SGLang's --allow-auto-truncate)."
            return Finding("FAIL", f"the engine took a prompt longer than its {length} tokens", advice)
        if length < _AGENT_CONTEXT:
            advice = f"Agents need {_AGENT_CONTEXT} or more. Raise {self._engine.context_flag}."
            return Finding("warn", f"only {length} tokens", advice)
        return Finding("ok", f"{length} tokens")

    async def grammar(self) -> Finding:
        advice = "Calls and formats are then only checked afterwards. Use vLLM 0.35+ or SGLang 1.0.1+ with xgrammar."
        # No model writes this by itself.
        word = secrets.token_hex(4)
        grammar = await Grammars().text(self._engine, TurnShape(may_reason=False, format=ChoiceFormat((word,))))
        if grammar is None:
            return Finding("FAIL", "this version can't hold a whole turn to a grammar", advice)
        # The bias keeps a preamble short.
        sampling = Sampling(temperature=0, logit_bias={END: 100})
        try:
            reply = await self._generate(Generation(self._prompt("Say hello."), 64, sampling, grammar=grammar))
        except EngineRefusal as error:
            return Finding("FAIL", error.message, advice)
        if word not in tokenizer.decode(reply.ids) or "analysis" in tokenizer.decode(reply.ids):
            return Finding("FAIL", "the engine took a grammar and ignored it", advice)
        if self._engine.grammar_format() == "tag-by-text":
            advice = "The model can spell a marker out. vLLM 0.35+ and SGLang 1.0.1+ match markers by id."
            return Finding("warn", "enforced, with markers as text", advice)
        return Finding("ok", "enforced from the first token, with markers by id")

    async def prefix_cache(self) -> Finding:
        prompt = self._prompt(secrets.token_hex(8) + " word" * min(600, self._engine.context_length // 2))
        cached = 0
        for _ in range(2):
            cached = (await self._generate(Generation(prompt, 1, Sampling()))).cached or 0
        text = f"{cached} of {prompt.count} tokens of a repeated prompt were cached"
        is_cached = cached > prompt.count // 2
        return Finding("ok", text) if is_cached else Finding("warn", text, self._engine.cache_advice)

    async def front_end(self) -> Finding:
        if advice := self._engine.description.speed_advice:
            return Finding("warn", "its HTTP layer does more work than the gateway needs", advice)
        return Finding("ok", "the Rust front end, with its route for tokens")

    async def _refuses(self, prompt: PackedIds) -> bool:
        try:
            await self._generate(Generation(prompt, 1, Sampling()))
        except (ContextOverflow, EngineRefusal):
            return True
        return False

    def _prompt(self, text: str) -> PackedIds:
        draft = self._renderer.draft(Conversation([UserText(text)]), "low", datetime.date.today())
        return self._renderer.finish(draft, self._engine.context_length)

    async def _generate(self, generation: Generation) -> Batch:
        whole = Batch()
        async with aclosing(self._engine.generate(generation)) as batches:
            async for batch in batches:
                whole.ids += batch.ids
                whole.cached = batch.cached or whole.cached
                whole.finish = batch.finish or whole.finish
        return whole
