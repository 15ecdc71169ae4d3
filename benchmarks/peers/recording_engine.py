"""A scripted vLLM engine core that writes down what reaches it, and gives log probabilities and cached tokens.

Usage: python -m benchmarks.peers.recording_engine PORT SCRIPT JOURNAL RANK RANKS
Each token has the log probability -2.5 and the rank 7. Its alternatives are the ids 64, 65... at -0.25, -0.5...
A grammar that holds the word "uncompilable" fails, as one does that xgrammar refuses.
"""

import json
import sys
import time
from array import array
from pathlib import Path

from msgspec.msgpack import Ext

from benchmarks.peers.zmq_engine import ABORT, ADD, Core

# The places of fields in an EngineCoreRequest, and in an EngineCoreOutput.
_REQUEST = {"id": 0, "sampling": 3, "lora": 6, "cache_salt": 7, "data_parallel_rank": 8, "priority": 13, "trace": 14}
_PROMPT_LOGPROBS, _PREFILL, _ERROR = 2, 10, 17
_FINISHED_IN_ERROR, _INLINE_ARRAY = 3, 3
_CACHED_TOKENS = 48


class RecordingCore(Core):
    """Appends a line of JSON to the journal for each request and each abort."""

    def __init__(self, port, script_file, journal, rank, ranks):
        self._journal, self._asked = journal, {}
        super().__init__(port, script_file, rank, data_parallel_size=ranks, supports_lora=True, max_loras=1)

    def _take(self, kind, message, frames):
        if kind == ABORT:
            self._write({"aborted": message})
        elif kind == ADD:
            request = {name: message[place] for name, place in _REQUEST.items()}
            request["prompt"] = _ids_of(message[1], frames)
            self._asked[request["id"]] = request
            self._write(request)
            if "uncompilable" in str(request["sampling"].get("structured_outputs")):
                return self._refuse(request["id"])
        return super()._take(kind, message, frames)

    def _token(self, due, request, position, now):
        output, asked = super()._token(due, request, position, now), self._asked[request]
        if position == 0:
            if (alternatives := asked["sampling"].get("prompt_logprobs")) is not None:
                output[_PROMPT_LOGPROBS] = _scores(asked["prompt"][1:], alternatives)
            cached = min(_CACHED_TOKENS, len(asked["prompt"]) - 1)
            output[_PREFILL] |= {"num_cached_tokens": cached, "num_local_cached_tokens": cached}
            output[_PREFILL]["num_computed_tokens"] -= cached
        return output

    def _send(self, outputs, now, *later_fields):
        for request, ids, *_ in outputs:
            if ids and (alternatives := self._asked[request]["sampling"].get("logprobs")) is not None:
                # They are the tenth field of a step's outputs, not part of the request's own.
                later_fields = [*[None] * 5, _scores(ids, alternatives, first_rows=[0])]
        super()._send(outputs, now, *later_fields)

    def _refuse(self, request):
        output = [request, [], None, None, _FINISHED_IN_ERROR, *[None] * 7, 0]
        output += [None] * (_ERROR - len(output))
        error = {"code": "validation_error", "message": "Invalid structured outputs: uncompilable"}
        self._send([[*output, error]], time.monotonic())

    def _write(self, entry):
        with self._journal.open("a") as journal:
            journal.write(json.dumps({"rank": self._rank, **entry}) + "\n")


def _ids_of(prompt, frames):
    kind, _, data = prompt
    # A long array lies in a frame of its own.
    raw = frames[data] if isinstance(data, int) else data.data
    return array("q" if kind.endswith(("8", "64")) else "i", bytes(raw)).tolist()


def _scores(ids, alternatives, first_rows=None):
    rows, others = len(ids), range(alternatives)
    tokens = [each for token in ids for each in (token, *(64 + other for other in others))]
    values = [-2.5, *(-0.25 * (other + 1) for other in others)] * rows
    shape = [rows, 1 + alternatives]
    ranks = _array("<i4", "i", [rows], [7] * rows)
    return [_array("<i4", "i", shape, tokens), _array("<f4", "f", shape, values), ranks, first_rows]


def _array(kind, code, shape, values):
    return [kind, shape, Ext(_INLINE_ARRAY, array(code, values).tobytes())]


if __name__ == "__main__":
    port, script_file, journal, rank, ranks = sys.argv[1:]
    RecordingCore(port, Path(script_file), Path(journal), int(rank), int(ranks)).run()
