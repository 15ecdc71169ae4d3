import datetime

import msgspec
import openai_harmony as oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai_harmony import Author, Message, Role

from gateway.core.conversation import AssistantText, Call, Conversation, Instruction, Reasoning, Result, Tool, UserText
from gateway.core.effort import with_stated_effort
from gateway.harmony import tokenizer
from gateway.harmony.renderer import Renderer
from gateway.harmony.truncation import Cut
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


def result(name, text):
    return f"<|start|>functions.{name} to=assistant<|channel|>commentary<|message|>{text}<|end|>"


@pytest.mark.parametrize(
    ("item", "name"),
    [(Result("lost", "9 C"), "unknown_tool"), (Result("lost", "9 C", "g"), "g"), (Result("", "9 C", "g"), "g")],
)
def test_a_result_without_its_call_follows_an_unchanged_history(item, name):
    earlier = [UserText("Watch it."), Call("1", "f", "{}"), Result("1", "ok"), AssistantText("I will.")]
    assert shown(*earlier, item) == shown(*earlier) + result(name, "9 C")


def test_results_without_ids_answer_the_open_calls_by_name_or_in_order():
    calls = [Call("1", "f", "{}"), Call("2", "g", "{}")]
    expected = shown(*calls, Result("1", "first"), Result("2", "second"))
    assert shown(*calls, Result("", "first"), Result("", "second")) == expected
    assert shown(*calls, Result("", "second", "g"), Result("", "first", "f")) == expected
    assert shown(*calls, Result("1", "first"), Result("", "second")) == expected


def test_a_reused_id_names_the_latest_call():
    prompt = shown(Call("1", "f", "{}"), UserText("Never mind."), Call("1", "g", "{}"), Result("1", "ok"))
    assert prompt.endswith(result("g", "ok"))


def test_a_second_result_of_a_call_leaves_the_answer_before_it_an_answer():
    earlier = [Call("1", "f", "{}"), Result("1", "started"), AssistantText("It runs.")]
    assert shown(*earlier, Result("1", "done")) == shown(*earlier) + result("f", "done")


@pytest.mark.parametrize("place", [1, 2, 3])
def test_text_between_a_call_and_its_result_is_the_preamble(place):
    thought, text = Reasoning("It is dry."), AssistantText("Watering.")
    loop = [Call("1", "f", "{}"), Call("2", "g", "{}"), Result("1", "a"), Result("2", "b")]
    prompt = shown(thought, *loop[:place], text, *loop[place:])
    assert prompt.startswith("<|start|>assistant<|channel|>analysis<|message|>It is dry.")
    assert "<|channel|>commentary<|message|>Watering.<|end|>" in prompt
    assert prompt.endswith("{}<|call|>" + result("f", "a") + result("g", "b"))


IDS = st.sampled_from(["", "1", "2"])
ANY_ITEM = st.one_of(
    *[st.builds(kind, st.just("")) for kind in (Instruction, UserText, Reasoning, AssistantText)],
    st.builds(Call, IDS, st.sampled_from("fg"), st.just("")),
    st.builds(Result, IDS, st.just(""), st.sampled_from([None, "f", "h"])),
)


@given(st.lists(ANY_ITEM, max_size=12))
def test_items_in_any_order_are_each_shown_once(items):
    texts = [f"[{at}]" for at in range(len(items))]
    items = [
        msgspec.structs.replace(item, **{"arguments" if isinstance(item, Call) else "text": text})
        for item, text in zip(items, texts, strict=True)
    ]
    prompt = tokenizer.decode(render(Conversation(items, keep_reasoning=True)))
    assert [prompt.count(text) for text in texts] == [1] * len(texts)


def test_a_result_without_its_call_does_not_keep_old_turns_from_being_dropped():
    turns = [item for at in range(20) for item in (UserText(f"Q{at}." + " x" * 50), AssistantText("A."))]
    renderer = RENDERERS["plain"]
    draft = renderer.draft(Conversation([*turns, Result("lost", "9 C")]), "low", DATE)
    *_, packed = renderer.steps(draft, 300, Cut(reserve=50, step=1))
    prompt = tokenizer.decode(packed.unpacked())
    assert "Q0." not in prompt
    assert prompt.endswith("A.<|end|>" + result("unknown_tool", "9 C") + "<|start|>assistant")


@pytest.mark.parametrize(
    ("text", "requested", "effort", "rest"),
    [
        ("Reasoning: high", None, "high", ""),
        ("Be kind.\r\n  reasoning: Low. \r\nBe brief.", None, "low", "Be kind.\r\nBe brief."),
        ("Reasoning: low\n\nBe kind.\nReasoning: high", None, "high", "Be kind."),
        ("Reasoning: high\nBe kind.", "low", "low", "Be kind."),
        ("Reasoning: high stakes need care.", None, None, "Reasoning: high stakes need care."),
        ("Never write Reasoning: high", None, None, "Never write Reasoning: high"),
    ],
)
def test_an_effort_line_in_the_instructions(text, requested, effort, rest):
    question = UserText("Reasoning: medium")
    conversation = with_stated_effort(Conversation([Instruction(text), question], effort=requested))
    assert conversation == Conversation([Instruction(rest), question], effort=effort)
