"""vLLM's `return_token_ids`: the fields that give a choice's ids, and the score of each."""

from collections.abc import Sequence

from gateway.api.fields import Json
from gateway.core.events import Logprob, Sampled


def id_fields(batches: Sequence[Sampled]) -> Json:
    fields: Json = {"token_ids": [token for batch in batches for token in batch.ids]}
    if rebuilt := [position for batch in batches for position in batch.rebuilt]:
        fields["rebuilt_token_positions"] = rebuilt
    return fields


def scores_of(batches: Sequence[Sampled]) -> list[Logprob]:
    return [scored for batch in batches for scored in batch.logprobs]
