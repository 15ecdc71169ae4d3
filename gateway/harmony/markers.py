"""The special tokens of o200k_harmony."""

from collections.abc import Collection

from gateway.core.errors import InvalidRequest
from gateway.core.options import Sampling

FIRST_SPECIAL = 199998
# Harmony defines one id more, which the model lacks and which makes SGLang exit.
VOCABULARY_SIZE = 201088

END_OF_TEXT = 199999
RETURN = 200002
CONSTRAIN = 200003
CHANNEL = 200005
START = 200006
END = 200007
MESSAGE = 200008
CALL = 200012

STOPS = (RETURN, CALL, END_OF_TEXT)

_NAMES = {
    FIRST_SPECIAL: "startoftext",
    END_OF_TEXT: "endoftext",
    RETURN: "return",
    CONSTRAIN: "constrain",
    CHANNEL: "channel",
    START: "start",
    END: "end",
    MESSAGE: "message",
    CALL: "call",
}


def spelling(marker: int) -> str:
    return f"<|{_NAMES.get(marker) or f'reserved_{marker}'}|>"


def check_sampling_ids(sampling: Sampling) -> None:
    for param, ids in (("logit_bias", sampling.logit_bias), ("stop_token_ids", sampling.stop_token_ids)):
        if ids:
            check_token_ids(ids, param)


def check_token_ids(ids: Collection[int], param: str) -> None:
    """An id that the model lacks must never reach an engine."""
    for token in (min(ids), max(ids)) if ids else ():
        if not 0 <= token < VOCABULARY_SIZE:
            message = f"{param} names the token {token}, but the model's ids run from 0 to {VOCABULARY_SIZE - 1}."
            raise InvalidRequest(message, param=param)
