"""vLLM's `/tokenize` and `/detokenize`."""

from typing import Annotated

from pydantic import ConfigDict, Field, StrictInt

from gateway.api.body import RequestModel, required
from gateway.api.chat.request import ChatRequest
from gateway.api.dialect import AnyDialect
from gateway.api.fields import Json
from gateway.api.long_json import LongArray
from gateway.api.pipeline import Pipeline
from gateway.api.refusals import unsupported
from gateway.core import bounds
from gateway.core.context import RequestContext
from gateway.core.errors import TooLarge
from gateway.core.tasks import TimeSlice
from gateway.core.token_ids import PackedIds
from gateway.generation.raw_prompts import encoded
from gateway.harmony import tokenizer
from gateway.harmony.markers import check_token_ids

_IDS_AT_ONCE = 4096
# GPT-2's alphabet, in which Hugging Face's tokenizers name tokens: it moves each unprintable byte to U+0100 and up.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_ALPHABET = {byte: 0x100 + at for at, byte in enumerate(_UNPRINTABLE)}


class TokenizeRequest(RequestModel):
    """Has either a `prompt`, or `messages` and any other fields of a Chat Completions request."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    prompt: str | None = None
    return_token_strs: bool | None = None
    return_token_offsets: bool | None = None
    """Refused."""

    @property
    def is_chat(self) -> bool:
        return "messages" in (self.model_extra or {})


class DetokenizeRequest(RequestModel):
    """Is the body of a request for the text of some ids."""

    model: str | None = None
    tokens: Annotated[list[StrictInt], Field(fail_fast=True)]


async def tokenize_text(request: TokenizeRequest, pipeline: Pipeline, context: RequestContext) -> Json:
    """As in a prompt of Completions, the spelling of a marker is the marker."""
    model = await pipeline.admit_without_prompt(request.model, context)
    ids = await encoded(required(request.prompt, "prompt"), bounds.COUNTED_TOKENS, TimeSlice())
    if ids.count > bounds.COUNTED_TOKENS:
        raise TooLarge(f"The prompt has more than {bounds.COUNTED_TOKENS} tokens.", param="prompt")
    return _tokens(request, ids, model.context_length)


async def tokenize_chat(
    request: TokenizeRequest, chat: ChatRequest, dialect: AnyDialect, pipeline: Pipeline, context: RequestContext
) -> Json:
    preview = await pipeline.preview(dialect, chat, context)
    return _tokens(request, PackedIds.join([preview.prompt, preview.opening]), preview.context_length)


async def detokenize(request: DetokenizeRequest, pipeline: Pipeline, context: RequestContext) -> Json:
    await pipeline.admit_without_prompt(request.model, context)
    check_token_ids(request.tokens, "tokens")
    texts, time_slice = [], TimeSlice()
    for text in tokenizer.decode_in_slices(request.tokens, _IDS_AT_ONCE):
        texts.append(text)
        await time_slice.pause_if_due()
    return {"prompt": "".join(texts)}


def _tokens(request: TokenizeRequest, ids: PackedIds, context_length: int) -> Json:
    if request.return_token_offsets:
        raise unsupported("return_token_offsets")
    if request.return_token_strs and ids.count > bounds.BODY_VALUES:
        raise TooLarge(f"Token names are given for at most {bounds.BODY_VALUES} tokens.", param="return_token_strs")
    names = LongArray(ids.unpacked(), _name) if request.return_token_strs else None
    return {"count": ids.count, "max_model_len": context_length, "tokens": ids.as_json(), "token_strs": names}


def _name(token: int) -> str:
    return tokenizer.spell(token).decode("latin-1").translate(_ALPHABET)
