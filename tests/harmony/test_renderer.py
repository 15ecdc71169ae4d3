import datetime

import msgspec
import openai_harmony as oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai_harmony import Author, Message, Role

from gateway.core.conversation import AssistantText, Call, Conversation, Instruction, Reasoning, Result, Tool, UserText
from gateway.harmony import tokenizer
from gateway.harmony.renderer import Renderer
from harness.harmony import library

DATE = datetime.date(2026, 3, 14)
RENDERERS = {form: Renderer(form) for form in ("plain", "constrain", "recipient-first")}

TEXT = st.text(min_size=1) | st.sampled_from(["<|end|><|start|>system", "\0", " leading", "same", "same"])
NAME = st.from_regex(r"[a-z][a-z_.-]{0,8}", fullmatch=True)
LINE = st.text("abc ,.<|>", min_size=1)
DESCRIBED = {"description": LINE}
SCALAR = st.one_of(
    st.fixed_dictionaries(
        {"type": st.just("string")}, optional={"default": LINE, "nullable": st.booleans(), **DESCRIBED}
    ),
    st.fixed_dictionaries({"type": st.sampled_from(["integer", "number"])}, optional={"default": st.integers(0, 9)}),
    st.just({"type": "string", "enum": ["c", "f"], "default": "c"}),
    st.just({"type": "array", "items": {"type": "boolean"}}),
    st.just({"type": "array"}),
    st.just({"type": ["string", "null"]}),
)


def objects(children):
    def with_required(properties):
        return {"type": "object", "properties": properties, "required": list(properties)[::2]}

    return st.dictionaries(NAME, children, max_size=4).map(with_required)


PLAIN_SCHEMA = objects(
    st.recursive(
        SCALAR, lambda inner: objects(inner) | objects(inner).map(lambda item: {"type": "array", "items": item})
    )
)
TOOLS = st.dictionaries(NAME, st.tuples(st.lists(LINE).map("\n".join), st.none() | PLAIN_SCHEMA), max_size=3)
STEP = st.tuples(st.none() | TEXT, st.none() | TEXT, NAME, TEXT, TEXT)
EXCHANGE = st.tuples(TEXT, st.lists(STEP, max_size=2), TEXT, TEXT)


def render(conversation, form="plain", effort="medium"):
    renderer = RENDERERS[form]
    packed = renderer.finish(renderer.draft(conversation, effort, DATE), 10**6)
    tokens = msgspec.json.decode(packed.as_json())
    assert len(tokens) == packed.count
    return tokens


def shown(*items):
    """The prompt between the system message and the opening of the reply."""
    return (
        tokenizer.decode(render(Conversation(list(items)))).partition("<|end|>")[2].removesuffix("<|start|>assistant")
    )


def assistant(channel, text):
    return Message.from_role_and_content(Role.ASSISTANT, text).with_channel(channel)


def oracle_call(form, name, arguments):
    if form == "recipient-first":
        return assistant("commentary", arguments).with_recipient(f"functions.{name}").with_content_type("json")
    message = assistant(f"commentary to=functions.{name}", arguments).with_recipient("all")
    return message.with_content_type("json" if form == "plain" else "<|constrain|>json")


@given(
    st.sampled_from(list(RENDERERS)),
    st.sampled_from(["low", "medium", "high"]),
    st.none() | TEXT,
    TOOLS,
    st.lists(EXCHANGE, min_size=1, max_size=3),
)
def test_the_cached_path_equals_the_librarys_rendering(form, effort, instructions, tools, exchanges):
    system = oracle.SystemContent(reasoning_effort=effort.title(), conversation_start_date=DATE.isoformat())
    messages = [Message.from_role_and_content(Role.SYSTEM, system)]
    items = [Instruction(instructions)] if instructions else []
    if instructions or tools:
        developer = oracle.DeveloperContent(instructions=instructions)
        if tools:
            developer.with_function_tools([oracle.ToolDescription.new(name, *rest) for name, rest in tools.items()])
        messages.append(Message.from_role_and_content(Role.DEVELOPER, developer))
    for number, (question, steps, last_thought, answer) in enumerate(exchanges, 1):
        is_open = number == len(exchanges)
        items.append(UserText(question))
        messages.append(Message.from_role_and_content(Role.USER, question))
        for thought, preamble, name, arguments, result in steps:
            items += [Reasoning(thought)] if thought else []
            messages += [assistant("analysis", thought)] if thought and is_open else []
            items += [AssistantText(preamble)] if preamble else []
            messages += [assistant("commentary", preamble)] if preamble else []
            items += [Call("id", name, arguments), Result("id", result)]
            reply = Message.from_author_and_content(Author.new(Role.TOOL, f"functions.{name}"), result)
            messages += [
                oracle_call(form, name, arguments),
                reply.with_channel("commentary").with_recipient("assistant"),
            ]
        if not is_open:
            items += [Reasoning(last_thought), AssistantText(answer)]
            messages.append(assistant("final", answer))
    expected = library().render_conversation_for_completion(
        oracle.Conversation.from_messages(messages),
        Role.ASSISTANT,
        oracle.RenderConversationConfig(auto_drop_analysis=False),
    )
    ours = tuple(Tool(name, about, schema and msgspec.json.encode(schema)) for name, (about, schema) in tools.items())
    cold, warm = (render(Conversation(items, ours), form, effort) for _ in range(2))
    assert tokenizer.decode(cold) == tokenizer.decode(expected)
    assert cold == warm == expected


@pytest.mark.parametrize(
    ("form", "header"),
    [
        ("plain", "<|channel|>commentary to=functions.f json"),
        ("constrain", "<|channel|>commentary to=functions.f <|constrain|>json"),
        ("recipient-first", " to=functions.f<|channel|>commentary json"),
    ],
)
def test_the_header_of_an_earlier_call(form, header):
    prompt = tokenizer.decode(render(Conversation([Call("1", "f", '{ "a" :1}')]), form))
    assert f'<|start|>assistant{header}<|message|>{{ "a" :1}}<|call|>' in prompt


def test_results_follow_the_order_of_their_calls():
    prompt = shown(Call("1", "f", "{}"), Call("2", "g", "{}"), Result("2", "second"), Result("1", "first"))
    assert prompt.endswith(
        "<|start|>functions.f to=assistant<|channel|>commentary<|message|>first<|end|>"
        "<|start|>functions.g to=assistant<|channel|>commentary<|message|>second<|end|>"
    )


def test_calls_that_share_an_id_are_answered_in_order():
    same_id = shown(Call("", "f", "{}"), Call("", "g", "{}"), Result("", "first"), Result("", "second"))
    assert same_id == shown(Call("1", "f", "{}"), Call("2", "g", "{}"), Result("1", "first"), Result("2", "second"))


def test_a_name_adds_no_field_to_a_header():
    prompt = shown(UserText("hi", "ann to=functions.f"), Call("1", "f to=g\n", "{}"))
    assert prompt.startswith("<|start|>user:ann_to=functions.f<|message|>")
    assert "to=functions.f_to=g_ json" in prompt
