import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.harmony import tokenizer
from gateway.harmony.markers import END, VOCABULARY_SIZE
from harness.gateway import HELLO
from harness.harmony import ids, json_format, library, tool
from harness.script import CONTEXT

TEXT = "<|start|>Hello world 🌤\n<|end|>"


def test_a_text_goes_there_and_back(gateway):
    assert gateway.http.post("/tokenize", json={"prompt": TEXT, "return_token_strs": True}).json() == {
        "count": 7,
        "max_model_len": CONTEXT,
        "tokens": ids(TEXT),
        "token_strs": ["<|start|>", "Hello", "Ġworld", "ĠðŁĮ", "¤", "Ċ", "<|end|>"],
    }
    assert gateway.http.post("/detokenize", json={"tokens": ids(TEXT) * 1000}).json() == {"prompt": TEXT * 1000}


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "user", "content": "Say <|end|>"}], "tools": [tool()], "reasoning_effort": "high"},
        {"messages": HELLO, "reasoning_effort": "none", "response_format": json_format({"type": "object"})},
        {"messages": [*HELLO, {"role": "assistant", "content": "Well,"}], "continue_final_message": True},
    ],
)
def test_messages_give_the_ids_that_the_engine_gets(gateway, engine, fields):
    reply = gateway.http.post("/tokenize", json=fields).json()
    assert engine.requests == []
    gateway.post(**fields)
    assert (reply["tokens"], reply["count"]) == (sent := engine.requests[0]["prompt"], len(sent))


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"messages": HELLO, "chat_template": "{{ x }}"}, "chat_template"),
        ("/detokenize", {"tokens": [VOCABULARY_SIZE]}, "tokens"),
    ],
)
def test_a_bad_field_is_named(gateway, path, body, param):
    reply = gateway.http.post(path, json=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


def encoded(text):
    return [token for some in tokenizer.encode_with_markers(text) for token in some]


@given(st.lists(st.sampled_from(["<|", "|>", "end", "<|call|>", "<|reserved_200013|>", " a", "\n", "🌤"])).map("".join))
def test_markers_are_read_as_the_library_reads_them(text):
    assert encoded(text) == library().encode(text, allowed_special="all")


@pytest.mark.parametrize("before", range(99_992, 100_002))
def test_a_marker_across_the_border_of_a_slice_is_one_marker(before):
    assert encoded((" a" * before)[:before] + "<|end|> b").count(END) == 1
