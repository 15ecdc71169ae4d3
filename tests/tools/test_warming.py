from harness.gateway import HELLO, Gateway, wait_for
from harness.harmony import THOUGHT, answer
from tests.tools.test_hosted import CODE, WEB, browse, run_python


def test_a_turn_of_hosted_calls_is_warmed_as_its_items_come_back(engine, config):
    code = THOUGHT + run_python("# " + "word " * 200)
    engine.say(browse("search", query="Paris"), browse("open", id=0), code, answer("Large\u30101\u2020L0-L3\u3011."))
    with Gateway("--backend", engine.url, "--warm-prompts", config=config) as gateway:
        first = gateway.respond(tools=[WEB, CODE])
        warmed = wait_for(lambda: gateway.metric("warming_tokens_total", kind="warmed"))
        gateway.respond(tools=[WEB, CODE], input=HELLO, previous_response_id=first["id"])
        assert engine.prompt(5) == f"{engine.prompt(4)}user<|message|>Hello<|end|><|start|>assistant"
        assert gateway.metric("warming_tokens_total", kind="used") == warmed
