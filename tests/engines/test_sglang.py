import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import ContextOverflow, EngineBusy, EngineFailure
from gateway.core.options import Sampling
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch, Description, Generation
from gateway.engines.sglang import Sglang
from harness.engine import Say
from tests.engines.adapters import generate

PROMPT = [901, 902, 903, 904, 905, 906]


def frame(ids, total, scored=(), separators=(",", ":"), **meta):
    meta = {"prompt_tokens": len(PROMPT), "completion_tokens": total, **meta}
    meta["output_token_logprobs"] = [[-token / 100, token, None] for token in scored]
    meta["output_top_logprobs"] = [[[-token / 50, 0, None]] for token in scored]
    body = {"text": 'It says "output_ids":[7]', "output_ids": ids, "meta_info": meta}
    return json.dumps(body, separators=separators).encode()


def read(frames, top_logprobs=None):
    generation = Generation(PackedIds.of(PROMPT), 100, Sampling(top_logprobs=top_logprobs))
    reader, batch = Sglang(None, Description("tiny"), None, None).frame_reader(generation), Batch()
    for each in frames:
        reader(each, batch)
    return batch


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 900), max_size=7), st.integers(0, 6)), min_size=1, max_size=8),
    st.sampled_from(["cumulative", "incremental", "as early 0.5"]),
    st.sampled_from([(",", ":"), (", ", ": ")]),
)
def test_every_token_is_read_once_however_far_a_frames_lists_run_ahead_of_its_count(steps, mode, separators):
    ids, frames, total, shown = [token for new, _ in steps for token in new], [], 0, 0
    for new, ahead in steps:
        total += len(new)
        shown = max(shown, total + ahead)
        lists = {
            "cumulative": (ids[:shown], ids[:shown]),
            "incremental": (new, new),
            "as early 0.5": (PROMPT[-5:] + ids[:total], ids[:total]),
        }[mode]
        if new or total:
            frames.append(frame(lists[0], total, lists[1], separators))
    batch = read(frames, top_logprobs=1)
    assert batch.ids == read(frames).ids == ids
    assert [(entry.value, *entry.top_ids, *entry.top_values) for entry in batch.logprobs] == [
        (-id / 100, 0, -id / 50) for id in ids
    ]


def test_nan_is_no_normal_stop():
    with pytest.raises(EngineFailure, match="NaN"):
        read([frame([200002], 1, finish_reason={"type": "stop", "matched": "NaN happened"})])


def test_an_abort_keeps_its_meaning_after_cumulative_frames():
    abort = frame([30], 3, finish_reason={"type": "abort", "message": "Evicted.", "status_code": 503})
    with pytest.raises(EngineBusy, match="Evicted"):
        read([frame([10], 1), frame([10, 20, 30], 3), abort])


def test_a_prompt_that_was_cut_is_never_answered():
    with pytest.raises(ContextOverflow, match="6 tokens to 4"):
        read([frame([5], 1, prompt_tokens=4)])


@pytest.mark.parametrize("is_lora", [False, True])
def test_an_adapter_is_asked_for_by_name(engine, is_lora):
    generate(engine, "sglang", Say([5]), is_lora=is_lora)
    assert engine.requests[0].get("lora_path") == ("tiny" if is_lora else None)
