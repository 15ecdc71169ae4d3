"""The frames of vLLM, SGLang and llama.cpp. Each wire makes the next frame from the next ids."""

import codecs

import msgspec
from msgspec import Raw

from benchmarks.rig.script import CALL, CONTEXT, MODEL
from gateway.harmony import markers, tokenizer

encode = msgspec.json.encode


class Request(msgspec.Struct):
    """The fields of all three that change the reply."""

    prompt: Raw = Raw()
    input_ids: Raw = Raw()
    stream: bool = False
    stream_interval: int = 1
    sampling_params: "Request | None" = None
    logprobs: int | None = None
    top_logprobs_num: int | None = None
    n_probs: int | None = None


def _candidates(token, count):
    """The token itself first."""
    return [(token if rank == 0 else (token + 97 * rank) % 50_000, -0.0312457 - 1.37 * rank) for rank in range(count)]


class _Wire:
    def __init__(self, request, total):
        self.request, self.total, self.sent = request, total, 0
        self.prompt_tokens = bytes(request.prompt or request.input_ids).count(b",") + 1
        self.interval = (request.sampling_params or request).stream_interval
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def frame(self, ids):
        self.sent += len(ids)
        return self.payload(ids, self.sent == self.total)

    def text(self, ids):
        return self.decoder.decode(b"".join(map(tokenizer.spell, ids)))


class Vllm(_Wire):
    owner, version, path = "vllm", "0.36.0", "/v1/completions"

    def payload(self, ids, is_last):
        choice = {
            "index": 0,
            "text": self.text(token for token in ids if token < markers.FIRST_SPECIAL),
            "logprobs": None if self.request.logprobs is None else self._logprobs(ids),
            "finish_reason": "stop" if is_last else None,
            "stop_reason": CALL if ids[-1] == CALL else None,
            "prompt_token_ids": self.request.prompt if self.sent == len(ids) else None,
            "token_ids": ids,
        }
        return self._completion([choice], has_usage=not self.request.stream)

    def ending(self):
        return [self._completion([], has_usage=True), b"[DONE]"]

    def _completion(self, choices, has_usage):
        body = {"id": "cmpl-8f0c1d2e3a4b5c6d", "object": "text_completion", "created": 1790000000, "model": MODEL}
        body["choices"] = choices
        if has_usage:
            body["usage"] = {
                "prompt_tokens": self.prompt_tokens,
                "completion_tokens": self.total,
                "total_tokens": self.prompt_tokens + self.total,
            }
        return encode(body)

    def _logprobs(self, ids):
        tops = [_candidates(token, max(1, self.request.logprobs)) for token in ids]
        return {
            "tokens": [f"token_id:{token}" for token in ids],
            "token_logprobs": [top[0][1] for top in tops],
            "top_logprobs": [{f"token_id:{token}": value for token, value in top} for top in tops],
        }


class Sglang(_Wire):
    """With `--incremental-streaming-output`."""

    owner, version, path = "sglang", "1.0.1", "/generate"

    def payload(self, ids, is_last):
        meta = {
            "id": "27d5e4578e3c4f5aa7abf68d6e363c6d",
            "finish_reason": {"type": "stop", "matched": ids[-1]} if is_last else None,
            "prompt_tokens": self.prompt_tokens,
            "weight_version": "default",
            "num_retractions": 0,
            "completion_tokens": self.sent,
            "cached_tokens": 0,
        }
        if (count := self.request.top_logprobs_num) is not None:
            tops = [[(value, other, None) for other, value in _candidates(token, max(1, count))] for token in ids]
            meta["output_token_logprobs"] = self.shown("own", [top[0] for top in tops])
            meta["output_top_logprobs"] = self.shown("top", tops)
        text, ids = self.shown("text", self.text(ids)), self.shown("ids", ids)
        return encode({"text": text, "output_ids": ids, "meta_info": meta})

    def shown(self, field, new):
        return new

    def ending(self):
        return [b"[DONE]"]


class CumulativeSglang(Sglang):
    """SGLang's default: each frame repeats all that came before."""

    def __init__(self, request, total):
        super().__init__(request, total)
        self._so_far = {}

    def shown(self, field, new):
        # Kept as JSON, or the engine would be far slower than its reader.
        piece = encode(new)
        if earlier := self._so_far.get(field):
            piece = earlier[:-1] + (b"" if isinstance(new, str) else b",") + piece[1:]
        self._so_far[field] = piece
        return Raw(piece)


class LlamaCpp(_Wire):
    owner, version, path = "llamacpp", "b9222", "/completion"

    def __init__(self, request, total):
        super().__init__(request, total)
        self._held = ""

    def payload(self, ids, is_last):
        self._held += self.text(ids)
        # A token that ends inside a character gets no frame.
        if self.decoder.getstate()[0]:
            return None
        body = {"index": 0, "content": self._held, "tokens": ids, "stop": False, "id_slot": -1}
        body |= {"tokens_predicted": self.sent, "tokens_evaluated": self.prompt_tokens}
        self._held = ""
        if self.request.n_probs:
            top = [self._scored(*candidate) for candidate in _candidates(ids[-1], self.request.n_probs)]
            body["completion_probabilities"] = [{**top[0], "top_logprobs": top}]
        return encode(body)

    def ending(self):
        return [encode({"stop": True, "stop_type": "eos", "tokens_predicted": self.total, "timings": {"cache_n": 0}})]

    @staticmethod
    def _scored(token, value):
        return {"id": token, "token": tokenizer.decode([token]), "bytes": [*tokenizer.spell(token)], "logprob": value}


WIRES = {"vllm": Vllm, "sglang": Sglang, "sglang-cumulative": CumulativeSglang, "llamacpp": LlamaCpp}


def pages(wire):
    card = {"id": MODEL, "object": "model", "owned_by": wire.owner, "max_model_len": CONTEXT}
    return {
        "/v1/models": {"object": "list", "data": [{**card, "meta": {"n_ctx": CONTEXT}}]},
        "/version": {"version": wire.version},
        "/server_info": {"version": wire.version},
        "/props": {"build_info": wire.version},
        "/health": {},
        "/ready": {},
    }
