import asyncio
import json

import openai_harmony
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.api.responses.tools.browsing import Citations, Pages
from gateway.api.responses.tools.hosted import mcp_name
from gateway.config.tables import McpSettings
from gateway.harmony import tokenizer
from gateway.tools.servers import McpServer, ToolSessions, close_all
from harness import real_engines
from harness.engine import Replay, Say
from harness.gateway import HELLO, Gateway, wait_for
from harness.harmony import NEXT, THOUGHT, answer, call, ids, library
from harness.responses import function, texts

WEB, CODE = {"type": "web_search"}, {"type": "code_interpreter", "container": {"type": "auto"}}
NOTES, LOCAL = [{"type": "mcp", "server_label": label} for label in ("notes", "local")]
PAGE = "https://wiki.example/Paris%20%28city%29"


def browse(name, **arguments):
    return f"{THOUGHT}<|channel|>analysis to=browser.{name} json<|message|>{json.dumps(arguments)}<|call|>"


def run_python(code):
    return f"<|channel|>analysis to=python code<|message|>{code}<|call|>"


def kinds(response):
    return [item["type"] for item in response["output"] if item["type"] != "reasoning"]


def item_of(response, kind):
    return next(item for item in response["output"] if item["type"] == kind)


def test_the_built_in_tools_are_declared_as_the_library_does(gateway, engine):
    response = gateway.respond(tools=[WEB, CODE])
    content = openai_harmony.SystemContent().with_conversation_start_date("2026-03-14").with_browser_tool()
    python = openai_harmony.ToolNamespaceConfig(
        name="python", description="Each call runs in a new container.", tools=[]
    )
    system = openai_harmony.Message.from_role_and_content(openai_harmony.Role.SYSTEM, content.with_tools(python))
    expected = tokenizer.decode(library().render(system))
    assert engine.prompt() == f"{expected}<|start|>user<|message|>Hello<|end|><|start|>assistant"
    assert response["tools"] == [WEB, CODE]
    assert '" to="' in engine.grammar() and '"browser.search"' in engine.grammar()


@pytest.mark.parametrize(
    ("key", "tool"),
    [("any", {**WEB, "external_web_access": False}), ("any", {**WEB, "external_web_access": "false"}), ("plain", WEB)],
)
def test_a_browser_that_is_not_allowed_is_not_offered(gateway, engine, key, tool):
    gateway.http.headers["authorization"] = f"Bearer {key}"
    engine.say(browse("search", query="x"), answer("No."))
    response = gateway.respond(tools=[tool, CODE])
    assert (response["tools"], kinds(response)) == ([CODE], ["message"])
    assert "browser" not in engine.prompt(0)


def test_browsing_with_citations(gateway, engine, stream):
    steps = [browse("search", query="Paris"), browse("open", id=0), browse("find", pattern="two")]
    said = answer(
        "Large\u30101\u2020L0-L3\u3011, \u30100\u2020L1\u3011\u30100\u2020L0\u3011 \u30109\u2020L1\u3011 \u30102"
    )
    engine.say(*steps, said)
    response = gateway.respond(stream, tools=[{**WEB, "search_context_size": "low"}])
    assert [item["action"] for item in response["output"] if item["type"] == "web_search_call"] == [
        {
            "type": "search",
            "query": "Paris",
            "queries": ["Paris"],
            "sources": [{"type": "url", "url": "https://found.example/a"}],
        },
        {"type": "open_page", "url": PAGE},
        {"type": "find_in_page", "pattern": "two", "url": PAGE},
    ]
    (part,) = item_of(response, "message")["content"]
    links = [f"([wiki.example]({PAGE}))", "([found.example](https://found.example/a))"]
    assert part["text"] == f"Large {links[0]}, {links[1]} \u30109\u2020L1\u3011 \u30102"
    assert [part["text"][each["start_index"] : each["end_index"]] for each in part["annotations"]] == links
    assert part["annotations"][0]["title"] == "Paris (France)"
    prompts = [request["prompt"] for request in engine.requests]
    for before, step, after in zip(prompts, steps, prompts[1:], strict=False):
        assert after[: len(before) + len(ids(step))] == before + ids(step)
    assert "<|call|><|start|>browser.search to=assistant<|channel|>analysis<|message|>[0] Paris" in engine.prompt(1)
    assert "first 5 results" in engine.prompt(1)
    assert prompts[2].count(200007) == prompts[1].count(200007) + 2
    assert response["usage"]["output_tokens"] == sum(len(ids(output)) for output in (*steps, said))
    assert response["usage"]["total_tokens"] == len(prompts[-1]) + len(ids(said))


@given(st.lists(st.sampled_from([*"\u3010\u3011\u2020L1- a\n", "\u30101\u2020L1\u3011"]), max_size=20).map("".join))
def test_citations_do_not_depend_on_how_the_text_is_cut(text):
    pages = Pages()
    pages.add("[1] Title (https://a.example)\n")

    def read(pieces):
        citations = Citations(pages, keeps_text=False)
        taken = [citations.take(piece) for piece in pieces]
        return "".join(shown for shown, _ in taken) + citations.held, [each for _, found in taken for each in found]

    assert read(text) == read([text])


def test_the_events_of_each_kind_of_call(gateway, engine):
    engine.say(browse("search", query="x"), run_python("1"), call("notes.read", "{}"), answer("Done."))
    events = [event["type"].removeprefix("response.") for event in gateway.response_events(tools=[WEB, CODE, NOTES])]
    assert [name for name in events if name.startswith(("mcp", "web", "code")) and "delta" not in name] == [
        *("mcp_list_tools.in_progress", "mcp_list_tools.completed"),
        *("web_search_call.in_progress", "web_search_call.searching", "web_search_call.completed"),
        *("code_interpreter_call.in_progress", "code_interpreter_call_code.done"),
        *("code_interpreter_call.interpreting", "code_interpreter_call.completed"),
        *("mcp_call.in_progress", "mcp_call_arguments.done", "mcp_call.completed"),
    ]
    engine.say(run_python("print(1)"), answer("Done."))
    with gateway.sdk.responses.stream(model="gpt-oss-20b", input="Hi", tools=[CODE]) as live:
        ran = live.get_final_response().output[0]
    assert (ran.code, ran.outputs[0].logs) == ("print(1)", "ran print(1)")


@pytest.mark.parametrize("way", ["chain", "items", "items without reasoning"])
def test_a_loop_with_the_clients_tools_replays_to_the_same_ids(gateway, engine, way):
    tools = [WEB, CODE, NOTES, function()]
    mcp_call = call("notes.read", "{}").replace("<|constrain|>", "")
    last = THOUGHT + call("get_weather", "{}").replace("<|constrain|>", "")
    engine.say(browse("search", query="x"), run_python("1"), mcp_call, last)
    first = gateway.respond(tools=tools, store=way == "chain")
    assert kinds(first) == ["mcp_list_tools", "web_search_call", "code_interpreter_call", "mcp_call", "function_call"]
    so_far = engine.requests[-1]["prompt"] + ids(last)
    result = {"type": "function_call_output", "call_id": first["output"][-1]["call_id"], "output": "Sunny"}
    earlier = [item for item in first["output"] if way == "items" or item["type"] != "reasoning"]
    fields = {"input": [{"role": "user", "content": "Hello"}, *earlier, result]}
    engine.say(browse("open", id=0), answer("See\u30100\u2020L1\u3011"))
    second = gateway.respond(
        tools=tools, **{"previous_response_id": first["id"], "input": [result]} if way == "chain" else fields
    )
    assert engine.requests[0]["prompt"][: len(so_far)] == so_far
    assert kinds(second) == ["web_search_call", "message"]
    assert "<|message|>[1] Paris" in engine.prompt(1) and "found.example" in texts(second)[0]


def test_no_state_passes_to_another_key_or_conversation(gateway, engine):
    container = {**CODE, "container": "cntr_same"}
    for key, tools, cursor in [
        ("any", [], 0),
        ("any", [], 0),
        ("any", [container], 0),
        ("other", [container], 0),
        ("any", [container], 1),
    ]:
        gateway.http.headers["authorization"] = f"Bearer {key}"
        engine.say(browse("search", query="x"), answer("Done."))
        response = gateway.respond(tools=[WEB, *tools])
        assert f"<|message|>[{cursor}] x" in engine.prompt(1)
    gateway.http.headers["authorization"] = "Bearer other"
    gateway.respond(input=[*response["output"], {"role": "user", "content": "Again"}], tools=[WEB])
    assert "results" not in engine.prompt().partition("<|end|>")[2]


def test_a_stdio_server_lasts_for_one_response_and_is_restarted_if_it_dies(gateway, engine):
    write = call("local.write", '{"text":"a"}')
    engine.say(write, write, call("local.misbehave", '{"how":"die"}'), write, answer("Done."))
    calls = [item for item in gateway.respond(tools=[LOCAL])["output"] if item["type"] == "mcp_call"]
    assert [item["output"] for item in calls] == ["1 written", "2 written", None, "1 written"]
    wait_for(lambda: not psutil.Process(gateway.process.pid).children())


@pytest.mark.parametrize(
    ("name", "arguments", "status", "result"),
    [
        ("misbehave", '{"how":"raise"}', "failed", "misbehave"),
        ("misbehave", '{"how":"picture"}', "completed", "text only"),
        ("write", "{}", "failed", "text"),
        ("write", "[1", "failed", "not a JSON object"),
        ("read", '{"times":1000}', "completed", "cut after 1000 of its 5000 characters"),
    ],
)
def test_what_goes_wrong_becomes_a_result(gateway, engine, name, arguments, status, result):
    engine.say(call(f"notes.{name}", arguments), answer("Done."))
    response = gateway.respond(stream=True, tools=[NOTES])
    assert (response["status"], item_of(response, "mcp_call")["status"]) == ("completed", status)
    shown = engine.prompt(1).rpartition(f"functions.notes.{name} to=assistant<|channel|>commentary<|message|>")[2]
    assert result in shown
    gateway.respond(previous_response_id=response["id"], tools=[NOTES])
    assert shown.removesuffix("<|start|>assistant") in engine.prompt()


def test_a_call_that_takes_too_long_becomes_a_result(servers_url):
    async def hang():
        settings = McpSettings(url=f"{servers_url}/notes", headers={"x-token": "secret"}, timeout_seconds=0.1)
        servers = {"notes": McpServer("notes", settings)}
        try:
            return await ToolSessions(servers, "owner", "thread").call("notes", "misbehave", {"how": "hang"})
        finally:
            await close_all(servers)

    assert asyncio.run(hang()) == ("The tool did not answer within 0.1 s.", True)


def test_a_server_that_is_down(gateway):
    absent = {"type": "mcp", "server_label": "absent"}
    assert "did not list" in item_of(gateway.respond(stream=True, tools=[absent]), "mcp_list_tools")["error"]
    assert gateway.refusal(424, tools=[absent], tool_choice=absent)["code"] == "tool_unavailable"


def test_max_tool_calls(gateway, engine, stream):
    read = call("notes.read", "{}")
    engine.say(read, run_python("1"), read, "Enough.<|return|>")
    response = gateway.respond(stream, tools=[CODE, NOTES], max_tool_calls=2, tool_choice="required")
    assert kinds(response) == ["mcp_list_tools", "mcp_call", "code_interpreter_call", "message"]
    assert ['"final"' in engine.grammar(2), "python" in engine.grammar(1), "python" in engine.grammar(2)] == [
        True,
        True,
        False,
    ]
    assert gateway.refusal(tools=[CODE], max_tool_calls=0, tool_choice="required")["param"] == "max_tool_calls"


def test_the_gateway_has_its_own_limit_on_calls(gateway, engine):
    engine.say(run_python("1"))
    assert kinds(gateway.respond(tools=[CODE], max_tool_calls=1000)).count("code_interpreter_call") == 32


def test_a_call_that_is_cut_off_is_not_run(gateway, engine, stream):
    engine.say(run_python("import os; os.remove('a file')"))
    response = gateway.respond(stream, tools=[CODE], max_output_tokens=10)
    assert (response["status"], response["output"][0]["outputs"], len(engine.requests)) == ("incomplete", None, 1)


def test_a_clients_call_before_a_hosted_one_ends_the_turn(gateway, engine, stream):
    engine.say(call("get_weather", "{}", NEXT) + run_python("1"))
    response = gateway.respond(stream, tools=[function(), CODE])
    assert (kinds(response), len(engine.requests)) == (["function_call", "code_interpreter_call"], 1)


def test_a_turn_that_ran_a_tool_is_not_tried_again(gateway, engine):
    engine.say(run_python("1"), answer("not JSON"))
    gateway.refusal(502, tools=[CODE], text={"format": {"type": "json_object"}})
    assert len(engine.requests) == 2


@pytest.mark.parametrize("allowed", [["read"], {"tool_names": ["read"]}, {"read_only": True}], ids=str)
def test_allowed_tools(gateway, engine, allowed):
    engine.say(call("notes.write", '{"text":"a"}'), "<|channel|>final<|message|>No.<|return|>")
    response = gateway.respond(tools=[{**NOTES, "allowed_tools": allowed}])
    assert kinds(response) == ["mcp_list_tools", "message"]
    assert [tool["name"] for tool in response["output"][0]["tools"]] == ["read"]
    assert "type notes.read" in engine.prompt(0) and "notes.write" not in engine.prompt(0)


def test_tool_choice_names_one_tool_of_a_server(gateway, engine):
    engine.say(Say(call("notes.write", '{"text":"a"}')))
    assert "does not allow" in gateway.refusal(502, tools=[NOTES], tool_choice={**NOTES, "name": "read"})["message"]


@pytest.mark.parametrize(
    ("tool", "param"),
    [
        ({**NOTES, "require_approval": "sometimes"}, "require_approval"),
        ({**NOTES, "server_url": "URL"}, "server_url"),
        ({**NOTES, "server_label": "mine", "server_url": "URL"}, "server_label"),
        ({**NOTES, "authorization": "token"}, "authorization"),
        ({**NOTES, "allowed_tools": 3}, "allowed_tools"),
        ({**WEB, "filters": {"allowed_domains": ["a.example"]}}, "filters"),
        ({**CODE, "container": {"type": "auto", "file_ids": ["f"]}}, "container.file_ids"),
    ],
)
def test_what_cant_be_honoured_is_refused_by_name(gateway, engine, tool, param):
    tool = json.loads(json.dumps(tool).replace("URL", f"{engine.url}/from-a-request"))
    assert gateway.refusal(tools=[tool])["param"] == f"tools[0].{param}"
    assert "/from-a-request" not in engine.paths_asked


def test_the_demo_runs_a_tool(config):
    with Gateway("--demo", config=config) as demo:
        assert "ran print(6 * 7)" in texts(demo.respond(tools=[WEB, CODE], input="Use python."))[0]


def test_a_real_engine_is_held_to_the_call_and_goes_on_after_it(config, scripted_gguf):
    with real_engines.llama(scripted_gguf) as url, Gateway("--backend", url, config=config) as gateway:
        tools, choice = [{**NOTES, "allowed_tools": ["read"]}], {"type": "mcp", "server_label": "notes"}
        response = gateway.respond(stream=True, tools=tools, tool_choice=choice, max_tool_calls=1, temperature=0)
        assert kinds(response) == ["mcp_list_tools", "mcp_call", "message"]
        assert texts(response) == ["It is sunny \U0001f324 today."]
        response = gateway.respond(tools=[WEB], tool_choice={"type": "web_search_preview"}, max_tool_calls=1)
        assert kinds(response) == ["web_search_call", "message"]


def test_the_client_id_lasts_through_a_conversation(gateway, engine):
    def who(**fields):
        engine.say(call(mcp_name("notes", "who am I"), "{}"), answer("Done."))
        response = gateway.respond(tools=[NOTES], **fields)
        return response["id"], item_of(response, "mcp_call")["output"]

    first, client = who()
    assert who(previous_response_id=first)[1] == client != who()[1]
    assert mcp_name("notes", "who am I") != mcp_name("notes", "who_am_I")


@pytest.mark.parametrize(
    "output",
    [
        "<|channel|>analysis to=python code d = {1: 2}\nprint(d)<|call|>",
        "<|channel|>analysis<|message|>I could write <|channel|>analysis to=browser.search {} but won't<|end|>",
    ],
)
def test_a_guessed_call_is_not_run(gateway, engine, output):
    engine.say(output, "final<|message|>No.<|return|>")
    assert kinds(gateway.respond(tools=[WEB, CODE])) == ["message"]


def test_a_failure_after_a_tool_is_not_retried_and_keeps_the_result(gateway, engine):
    engine.say(browse("search", query="kept"), Replay("", 500))
    reply = gateway.http.post("/v1/responses", json={"input": "Hi", "tools": [WEB]})
    assert (reply.status_code, reply.headers["x-should-retry"]) == (502, "false")
    engine.say(browse("search", query="kept"), Replay("", 500), answer("Done."))
    gateway.respond(input=gateway.respond(stream=True, tools=[WEB])["output"], tools=[WEB])
    assert "[0] kept" in engine.prompt()


def test_compaction_lists_no_tools(gateway):
    assert kinds(gateway.respond(tools=[NOTES], input=[*HELLO, {"type": "compaction_trigger"}])) == ["compaction"]


def test_shutdown_ends_a_stdio_server_that_is_busy(config, engine, tmp_path):
    engine.say(call("local.append", json.dumps({"file": str(tmp_path / "reached"), "then_block": True})))
    with Gateway("--backend", engine.url, "--drain-seconds", 0, config=config) as gateway:
        body = {"input": "Hi", "tools": [LOCAL], "stream": True}
        with gateway.http.stream("POST", "/v1/responses", json=body) as reply:
            lines = reply.iter_lines()
            next(line for line in lines if "mcp_call_arguments.done" in line)
            wait_for((tmp_path / "reached").exists)
            servers = psutil.Process(gateway.process.pid).children()
            gateway.process.terminate()
            assert gateway.process.wait(30) == 0
    assert servers and not any(server.is_running() and server.status() != "zombie" for server in servers)
