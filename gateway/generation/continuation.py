"""What an engine is asked for, so that it goes on from the ids so far."""

from msgspec import Struct

from gateway.core.errors import EngineFailure
from gateway.core.events import Usage
from gateway.core.options import Sampling, TurnOptions
from gateway.core.token_ids import PackedIds
from gateway.core.token_log import TokenLog
from gateway.harmony.grammar.turn import TurnShape


class TokenRequest(Struct):
    """Says what the next engine is to be asked for."""

    prompt: PackedIds
    max_tokens: int
    sampling: Sampling
    grammar: TurnShape | None = None
    # How many alternatives to report beside the score of each of the prompt's tokens; None scores nothing.
    prompt_logprobs: int | None = None


class Continuation:
    """Holds one choice's prompt and the ids that have followed it. A subclass reads those ids, and adds them."""

    def __init__(
        self,
        prompt: PackedIds,
        options: TurnOptions,
        context_length: int,
        seed_offset: int = 0,
        prompt_logprobs: int | None = None,
    ) -> None:
        self.log = TokenLog()
        self.usage = Usage(prompt=prompt.count)
        # Whether the engine must be stopped. After its own stop token or limit it still has the usage to send.
        self.ends_before_engine = False
        self._prompt = prompt
        self._options = options
        self._context_length = context_length
        self.sampling = options.sampling.with_seed_offset(seed_offset)
        self._prompt_logprobs = prompt_logprobs
        # What is left of the turn's shape, for the next engine.
        self._grammar: TurnShape | None = None
        self._is_first_generation = True

    @property
    def wants_tokens(self) -> bool:
        return self._room() > 0

    def request(self, *, whole_characters: bool) -> TokenRequest:
        """With `whole_characters`, the engine can't take a prompt that ends inside a character."""
        ids, completion = self.log.ids, self.usage.completion
        self._is_first_generation = not completion
        prompt = PackedIds.join([self._prompt, PackedIds.of(ids)]) if ids else self._prompt
        sampling = self.sampling.after(completion)
        return TokenRequest(prompt, self._room(), sampling, self._grammar, self._prompt_logprobs)

    def interrupt(self) -> None:
        """The engine has broken off after sending some ids, and the next request is to go on from them."""

    def _count_cached(self, tokens: int) -> None:
        """Later generations have other prompts, which the client did not send."""
        if self._is_first_generation:
            self.usage.cached = min(tokens, self.usage.prompt)

    def _context_left(self) -> int:
        return self._context_length - self._prompt.count - len(self.log.ids)

    def _room(self) -> int:
        limit = self._options.max_tokens
        return self._context_left() if limit is None else min(self._context_left(), limit - self.usage.completion)

    def _refuse_break(self, cause: str) -> None:
        if self._options.is_unbroken:
            raise EngineFailure(f"return_token_ids needs one unbroken sample, but {cause}. Send the request again.")
