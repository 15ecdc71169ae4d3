import hashlib
from pydoc_data.topics import topics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.harmony import markers, tokenizer
from harness.harmony import library

TRICKY = st.lists(st.sampled_from([*"aZ9 \n\t.,\"'/_\u4e2d\u3002\uff0c\u0301\u00b2\u2167", "'s", "<|end|>"])).map(
    "".join
)


def library_ids(text):
    return library().encode(text, disallowed_special=())


def test_the_vocabulary_is_the_one_that_openai_harmony_pins():
    digest = hashlib.sha256(tokenizer.VOCABULARY_FILE.read_bytes()).hexdigest()
    assert digest == "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"


def test_markers_are_spelled_as_the_library_spells_them():
    for marker in (*markers.STOPS, markers.START, markers.END, markers.CHANNEL, markers.CONSTRAIN, markers.MESSAGE):
        assert library().decode([marker]) == markers.spelling(marker)


@given(st.text() | TRICKY)
def test_ids_equal_the_librarys(text):
    assert tokenizer.encode(text) == library_ids(text)


@given(TRICKY)
def test_a_slice_ends_where_the_split_falls_anyway(text):
    if border := tokenizer._TO_LAST_BORDER.match(text):
        assert tokenizer.encode(text[: border.end()]) + tokenizer.encode(text[border.end() :]) == library_ids(text)


def test_a_text_of_several_slices_keeps_its_ids():
    text = "\n".join(topics.values())
    assert len(list(tokenizer.encode_in_slices(text))) > 3
    assert tokenizer.encode(text) == library_ids(text)


@pytest.mark.parametrize("character", [" ", "a", "\u4e2d"])
def test_a_run_that_panics_the_libraries_keeps_its_text(character):
    text = character * 1_200_000
    assert tokenizer.decode(tokenizer.encode(text)) == text
