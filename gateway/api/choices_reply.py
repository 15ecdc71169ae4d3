"""What the replies of Chat Completions and Completions share. Their chunks differ only in their choices."""

import time
from collections.abc import Sequence
from functools import cached_property

from gateway.api import sse
from gateway.api.errors import error_body
from gateway.api.fields import Json, StreamOptions
from gateway.core.errors import GatewayError
from gateway.core.events import Usage


class ChoicesReply:
    """Puts the envelope and the usage around a subclass's choices."""

    def __init__(self, reply_id: str, model: str, chunk_object: str, options: StreamOptions | None) -> None:
        self.id = reply_id
        self._envelope: Json = {"id": reply_id, "created": int(time.time()), "model": model, "object": chunk_object}
        self._ends_with_usage = bool(options and options.include_usage)
        self._repeats_usage = bool(options and options.continuous_usage_stats)
        if self._ends_with_usage:
            self._envelope["usage"] = None

    def failure(self, error: GatewayError) -> bytes:
        """No `[DONE]` follows, so that no client takes the stream for complete."""
        return sse.data_event(error_body(error))

    def keep_alive(self) -> bytes:
        return sse.COMMENT

    def _events(self, choices: Sequence[object], usage: Usage, more_fields: Json | None = None) -> bytes:
        """Returns a chunk for each choice."""
        if self._repeats_usage or more_fields:
            fields = self._envelope | (more_fields or {})
            fields |= {"usage": self._usage_fields(usage)} if self._repeats_usage else {}
            return b"".join([sse.data_event(fields | {"choices": [choice]}) for choice in choices])
        before, after = self._around_choice
        return before + (after + before).join(map(sse.encode, choices)) + after if choices else b""

    @cached_property
    def _around_choice(self) -> tuple[bytes, bytes]:
        """Is cut from the serialiser's own output, so that the envelope is encoded once and not for each token."""
        before, _, after = sse.data_event(self._envelope | {"choices": [None]}).rpartition(b"null")
        return before, after

    def _last_events(self, usage: Usage) -> bytes:
        total = self._envelope | {"choices": [], "usage": self._usage_fields(usage)}
        return (sse.data_event(total) if self._ends_with_usage else b"") + sse.DONE

    def _usage_fields(self, usage: Usage) -> Json:
        return {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "total_tokens": usage.prompt + usage.completion,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
        }
