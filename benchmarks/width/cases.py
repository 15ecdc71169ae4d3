"""Which feature runs through which interface, and at what usual size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.inputs.texts import Texts
from benchmarks.rig.site import PLAIN, Setup
from benchmarks.width import features


@dataclass(frozen=True)
class Case:
    feature: Callable
    setup: Setup
    size: int
    size_of: str
    unit: str
    # In one run at the large size. The usual size gets four times as many.
    requests: int


def _kind(feature, size, size_of, unit, requests):
    def case(setup=PLAIN, size=size, **arguments):
        return Case(partial(feature, **arguments), setup, size, size_of, unit, requests)

    return case


_output = _kind(features.output, 3000, "tokens out", "token", 1)
_frames = _kind(features.output_by_frames, 3000, "tokens out", "KB of frames", 1)
_arguments = _kind(features.arguments, 3000, "tokens out", "token", 1)
_json_answer = _kind(features.json_answer, 3000, "tokens out", "token", 1)
_stopped = _kind(features.stopped_output, 3000, "tokens out", "token", 1)
_stop_strings = _kind(features.stop_strings, 6, "stop strings", "string", 2)
_long_stops = _kind(features.long_stop_strings, 1000, "tokens out", "token", 1)
_long_stops_n = _kind(features.choices_with_long_stop_strings, 12, "choices", "choice", 1)
_choices = _kind(features.choices, 2, "choices", "choice", 3)
_prompt = _kind(features.prompt, 12_000, "tokens in", "token", 2)
_short = _kind(features.prompt, 100, "tokens in", "token", 20)
_history = _kind(features.history, 100, "calls", "call", 2)
_tools = _kind(features.tools, 20, "tools", "tool", 5)
_schema = _kind(features.schema, 100, "properties", "property", 2)
_chain = _kind(features.chain, 20, "turns", "turn", 1)
_streams = _kind(features.streams, 100, "streams", "token", 1)
_pooled = _kind(features.pooled, 1000, "tokens in", "token", 10)
_keyed = _kind(features.keyed, 10, "keys", "request", 50)

_DIALECTS = ("chat", "responses", "messages")
_SGLANG, _CUMULATIVE, _LLAMA = Setup("sglang"), Setup("sglang-cumulative"), Setup("llamacpp")
_POSTGRES = Setup(postgres=True)
_LIMITS = "requests_per_minute = 100_000\ntokens_per_minute = 100_000_000\nconcurrency = 16\n"
_KEYS = "".join(f'[keys.user{number}]\nkey = "{features.key(number)}"\n{_LIMITS}' for number in range(100))
_SCORED = {"size": 500, "top_logprobs": 5}
_CHAT_SCORED = {**_SCORED, "logprobs": True}
_BACKGROUND = {"dialect": "responses", "background": True, "store": True}
_WHOLE = {"dialect": "responses", "stream": False}

WORKLOADS = {
    **{f"output:{dialect}": _output(dialect=dialect) for dialect in (*_DIALECTS, "websocket")},
    **{f"output_whole:{dialect}": _output(dialect=dialect, stream=False) for dialect in _DIALECTS},
    "output:completions": _output(dialect="completions"),
    "output_whole:completions": _output(dialect="completions", stream=False),
    "output_chinese": _output(text=Texts.chinese),
    "output_code": _output(text=Texts.code),
    "output_json": _json_answer(),
    "output:sglang": _output(_SGLANG),
    "output_whole:sglang": _output(_SGLANG, stream=False),
    # These frames grow with the square of the output: 30,000 tokens, one a frame, would be 5 GB.
    "output:sglang_cumulative": _output(_CUMULATIVE, size=500),
    "output_by_16:sglang_cumulative": _output(_CUMULATIVE, interval=16),
    "frames_by_16:sglang_cumulative": _frames(_CUMULATIVE, interval=16),
    "output:llamacpp": _output(_LLAMA),
    "output_chinese:llamacpp": _output(_LLAMA, text=Texts.chinese),
    **{f"arguments:{dialect}": _arguments(dialect=dialect) for dialect in _DIALECTS},
    "arguments_strict": _arguments(strict=True),
    "logprobs:chat": _output(**_CHAT_SCORED),
    "logprobs_whole:chat": _output(**_CHAT_SCORED, stream=False),
    "logprobs:responses": _output(**_SCORED, dialect="responses", include=["message.output_text.logprobs"]),
    "logprobs:completions": _output(size=500, dialect="completions", logprobs=5),
    "logprobs:sglang": _output(_SGLANG, **_CHAT_SCORED),
    "logprobs:sglang_cumulative": _output(_CUMULATIVE, **_CHAT_SCORED | {"size": 100}),
    "logprobs:llamacpp": _output(_LLAMA, **_CHAT_SCORED),
    "stop_output": _stopped(),
    "stop_strings": _stop_strings(),
    "stop_strings_long": _long_stops(),
    "stop_strings_long_n": _long_stops_n(),
    "n": _choices(),
    "n:completions": _choices(dialect="completions"),
    "n_whole": _choices(stream=False),
    **{f"prompt:{dialect}": _prompt(dialect=dialect) for dialect in (*_DIALECTS, "websocket")},
    "prompt:completions": _prompt(dialect="completions"),
    **{f"prompt:{route}": _prompt(dialect=route, stream=False) for route in ("tokenize", "detokenize")},
    "prompt_logprobs": _prompt(size=1000, dialect="completions", stream=False, echo=True, logprobs=1, max_tokens=1),
    "prompt_short:chat": _short(),
    "prompt_short:completions": _short(dialect="completions"),
    "prompt_chinese": _prompt(text=Texts.chinese),
    "prompt_code": _prompt(text=Texts.code),
    "prompt:sglang": _prompt(_SGLANG),
    "prompt:llamacpp": _prompt(_LLAMA),
    **{f"history:{dialect}": _history(dialect=dialect) for dialect in _DIALECTS},
    "history_new": _history(is_new=True),
    **{f"tools:{dialect}": _tools(dialect=dialect) for dialect in _DIALECTS},
    **{f"tools_new:{dialect}": _tools(dialect=dialect, is_new=True) for dialect in _DIALECTS},
    "tools_strict": _tools(strict=True),
    "tools_strict_new": _tools(strict=True, is_new=True),
    "tools_strict_new:sglang": _tools(_SGLANG, strict=True, is_new=True),
    "tools_strict_new:llamacpp": _tools(_LLAMA, strict=True, is_new=True),
    "schema": _schema(),
    "schema_new": _schema(is_new=True),
    "schema_new:llamacpp": _schema(_LLAMA, is_new=True),
    "unstored": _short(**_WHOLE),
    "stored:sqlite": _short(**_WHOLE, store=True),
    "stored:postgresql": _short(_POSTGRES, **_WHOLE, store=True),
    "chain:sqlite": _chain(**_WHOLE, store=True),
    "chain:postgresql": _chain(_POSTGRES, **_WHOLE, store=True),
    "chain:websocket": _chain(dialect="websocket"),
    "background:sqlite": _output(**_BACKGROUND),
    "background:postgresql": _output(_POSTGRES, **_BACKGROUND),
    "pool": _pooled(Setup(engines=2)),
    "keys": _keyed(Setup(config=_KEYS, key=features.key(0))),
    # Last, since the gateway gathers tokens for a while after such a load.
    "streams": _streams(),
    "streams:two_workers": _streams(Setup(flags=("--workers", "2"))),
}
