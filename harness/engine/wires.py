"""The requests and frames of vLLM, SGLang and llama.cpp. A wire makes the next frame of one reply from its next ids."""

import codecs

import msgspec
from msgspec import Raw

from gateway.harmony import markers, tokenizer

encode = msgspec.json.encode
PROMPT_RANK = 100


class Request(msgspec.Struct):
    """The fields of all three engines that change the reply. A long prompt is not decoded unless it is needed."""

    model: str | None = None
    prompt: Raw = Raw()
    input_ids: Raw = Raw()
    max_tokens: int | None = None
    max_new_tokens: int | None = None
    n_predict: int | None = None
    stream: bool = False
    stream_interval: int = 1
    sampling_params: "Request | None" = None
    logprobs: int | None = None
    top_logprobs_num: int | None = None
    prompt_logprobs: int | None = None
    logprob_start_len: int | None = None
    n_probs: int | None = None
    structured_outputs: Raw = Raw()
    structural_tag: Raw = Raw()
    grammar: Raw = Raw()
    cache_salt: str | None = None


def logprob_of(token):
    return -token / 1_000_000


def _candidates(token, count):
    """The token itself first, and then less likely ones."""
    others = [((token + 97 * rank) % 50_000, logprob_of(token) - 1.37 * rank) for rank in range(1, count)]
    return [(token, logprob_of(token)), *others]


def likelier_than(token, count):
    """The alternatives to a token of a prompt. It is not among them, and has PROMPT_RANK."""
    return [((token + 97 * rank) % 50_000, logprob_of(token) * rank / PROMPT_RANK) for rank in range(1, count + 1)]


class Wire:
    """What a request asks for, and how far its reply has come."""

    def __init__(self, request):
        sampling = request.sampling_params or request
        self.request = request
        self.limit = sampling.max_tokens or sampling.max_new_tokens or sampling.n_predict
        self.interval = sampling.stream_interval
        self.has_grammar = bool(sampling.structured_outputs or sampling.structural_tag or sampling.grammar)
        self.prompt_tokens = bytes(request.prompt or request.input_ids).count(b",") + 1
        self.cached = self.sent = 0
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def prompt(self):
        return msgspec.json.decode(self.request.prompt or self.request.input_ids)

    def frames(self, ids, finish=None):
        """The frames of a stream that carry these next ids. `finish` is "stop" or "length" with the last ones."""
        return [self.payload(ids, finish)]

    def whole(self, ids, finish):
        """The body of a reply that is not streamed."""
        return self.payload(ids, finish)

    def ending(self):
        """The frames after the last token's."""
        return [b"[DONE]"]

    def failure(self, message):
        """The frames that end a stream in an error."""
        return [encode({"error": {"message": message, "code": 500}}), b"[DONE]"]

    def text(self, ids):
        return self.decoder.decode(b"".join(map(tokenizer.spell, ids)))


class Vllm(Wire):
    """vLLM's `/v1/completions` with `return_token_ids`."""

    def payload(self, ids, finish):
        choice = {
            "index": 0,
            "text": self.text(token for token in ids if token < markers.FIRST_SPECIAL),
            "logprobs": None if self.request.logprobs is None else self._logprobs(ids),
            "finish_reason": finish,
            "stop_reason": markers.CALL if markers.CALL in ids[-1:] else None,
            "prompt_token_ids": None if self.sent else self.request.prompt,
            "token_ids": ids,
        }
        if (count := self.request.prompt_logprobs) is not None:
            choice["prompt_logprobs"] = [None, *(self._ranked(token, count) for token in self.prompt()[1:])]
        self.sent += len(ids)
        return self._completion([choice], has_usage=not self.request.stream)

    def ending(self):
        return [self._completion([], has_usage=True), b"[DONE]"]

    def _completion(self, choices, has_usage):
        body = {"id": "cmpl-8f0c1d2e3a4b5c6d", "object": "text_completion", "created": 1790000000}
        body |= {"model": self.request.model, "choices": choices}
        if has_usage:
            body["usage"] = {
                "prompt_tokens": self.prompt_tokens,
                "completion_tokens": self.sent,
                "total_tokens": self.prompt_tokens + self.sent,
                "prompt_tokens_details": {"cached_tokens": self.cached},
            }
        return encode(body)

    @staticmethod
    def _ranked(token, count):
        ranked = [(token, logprob_of(token), PROMPT_RANK)]
        ranked += [(other, value, rank) for rank, (other, value) in enumerate(likelier_than(token, count), 1)]
        return {other: {"logprob": value, "rank": rank, "decoded_token": " word"} for other, value, rank in ranked}

    def _logprobs(self, ids):
        # Like vLLM's, they may be one more than was asked for, and need not be in order.
        tops = [_candidates(token, self.request.logprobs + 1)[::-1] for token in ids]
        return {
            "tokens": [f"token_id:{token}" for token in ids],
            "token_logprobs": [logprob_of(token) for token in ids],
            "top_logprobs": [{f"token_id:{token}": value for token, value in top} for top in tops],
        }


class Sglang(Wire):
    """SGLang's `/generate` with `--incremental-streaming-output`."""

    def payload(self, ids, finish):
        self.sent += len(ids)
        reasons = {"stop": {"matched": ids[-1] if ids else None}, "length": {"length": self.sent}}
        meta = {
            "id": "27d5e4578e3c4f5aa7abf68d6e363c6d",
            "finish_reason": finish and {"type": finish, **reasons.get(finish, {})},
            "prompt_tokens": self.prompt_tokens,
            "weight_version": "default",
            "num_retractions": 0,
            "completion_tokens": self.sent,
            "cached_tokens": self.cached,
        }
        if (count := self.request.top_logprobs_num) is not None:
            tops = [[(value, other, None) for other, value in _candidates(token, count)] for token in ids]
            meta["output_token_logprobs"] = self.shown("own", [top[0] for top in tops])
            meta["output_top_logprobs"] = self.shown("top", tops)
        if self.request.logprob_start_len == 0:
            first, *rest = self.prompt()
            meta["input_token_logprobs"] = [(None, first, None), *((logprob_of(token), token, None) for token in rest)]
            tops = [[(value, other, None) for other, value in likelier_than(token, count)] for token in rest]
            meta |= {"input_top_logprobs": [None, *tops]} if count else {}
        text, ids = self.shown("text", self.text(ids)), self.shown("ids", ids)
        return encode({"text": text, "output_ids": ids, "meta_info": meta})

    def shown(self, field, new):
        return new


class CumulativeSglang(Sglang):
    """SGLang's default, in which each frame repeats all that came before."""

    def __init__(self, request):
        super().__init__(request)
        self._so_far = {}

    def shown(self, field, new):
        # Kept as JSON, or the engine would be far slower than its reader.
        piece = encode(new)
        if earlier := self._so_far.get(field):
            piece = earlier[:-1] + (b"" if isinstance(new, str) else b",") + piece[1:]
        self._so_far[field] = piece
        return Raw(piece)


class LlamaCpp(Wire):
    """llama-server's `/completion`, whose frames hold one token each."""

    def __init__(self, request):
        super().__init__(request)
        self._held, self._finish = "", None

    def frames(self, ids, finish=None):
        self._finish = finish
        return [frame for token in ids if (frame := self._frame(token))]

    def whole(self, ids, finish):
        self.sent, self._finish = len(ids), finish
        return encode({"content": self.text(ids), "tokens": ids, **self._summary()})

    def ending(self):
        return [encode(self._summary())]

    def failure(self, message):
        return [encode({"error": {"code": 500, "message": message, "type": "server_error"}})]

    def _summary(self):
        stop_type, timings = "limit" if self._finish == "length" else "eos", {"cache_n": self.cached}
        return {"stop": True, "stop_type": stop_type, "tokens_predicted": self.sent, "timings": timings}

    def _frame(self, token):
        self.sent += 1
        self._held += self.text([token])
        # A token that ends inside a character gets no frame.
        if self.decoder.getstate()[0]:
            return None
        body = {"index": 0, "content": self._held, "tokens": [token], "stop": False, "id_slot": -1}
        body |= {"tokens_predicted": self.sent, "tokens_evaluated": self.prompt_tokens}
        self._held = ""
        if self.request.n_probs:
            top = [self._scored(*candidate) for candidate in _candidates(token, self.request.n_probs)]
            body["completion_probabilities"] = [{**top[0], "top_logprobs": top}]
        return encode(body)

    @staticmethod
    def _scored(token, value):
        return {"id": token, "token": tokenizer.decode([token]), "bytes": [*tokenizer.spell(token)], "logprob": value}
