import re
import signal
import sys

from harness.gateway import HELLO, Gateway, wait_for
from harness.harmony import THOUGHT, call, tool

WITHOUT_COLLECTOR = """
import gc, signal
from gateway.cli import main

def report(*_):
    names = [type(each).__name__ for each in gc.get_objects()]
    print("alive:", sorted({"Conversation", "Plan", "TokenLog", "TurnStats"}.intersection(names)), flush=True)

gc.disable()
signal.signal(signal.SIGUSR1, report)
main()
"""


def test_a_finished_request_is_freed_without_the_cycle_collector(engine):
    """Prompts are large and few objects, so very many would pile up before a collection."""
    engine.say(THOUGHT + call("get_weather", "{}"))
    with Gateway("--backend", engine.url, command=(sys.executable, "-c", WITHOUT_COLLECTOR)) as gateway:
        for stream in (False, True):
            gateway.chat(stream, tools=[tool()])
            gateway.respond(stream)
            gateway.complete(stream)
            last = gateway.http.post("/v1/messages", json={"messages": HELLO, "stream": stream})
        gateway.log_line(last)
        gateway.process.send_signal(signal.SIGUSR1)
        assert wait_for(lambda: re.findall(r"alive: (.*)\n", gateway.log())) == ["[]"]
