import pytest

from gateway.core.errors import EngineFailure
from gateway.core.options import TurnOptions
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch
from gateway.generation.raw_state import RawRequest, RawState
from harness.harmony import ids


def test_an_unbroken_sample_that_is_cut_inside_a_character_fails_before_another_engine_can_be_blamed():
    state = RawState(RawRequest(["Hi"], TurnOptions(is_unbroken=True)), PackedIds.of([1]), 100, 0)
    state.feed(Batch(half := ids("\U00010348")[:-1], len(half)))
    with pytest.raises(EngineFailure, match="inside a character"):
        state.interrupt()
