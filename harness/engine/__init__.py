"""One scripted engine for tests and benchmarks. It speaks the wires of vLLM, SGLang and llama.cpp on a real socket.

`ScriptedEngine` runs it in a thread, where a test scripts each reply and reads the requests.
`SimulatedEngine` and `python -m harness.engine` run it as a process, for load.
"""

from harness.engine.process import SimulatedEngine
from harness.engine.replies import Relay, Replay, Say, refusal
from harness.engine.thread import ScriptedEngine
from harness.engine.wires import logprob_of

__all__ = ["Relay", "Replay", "Say", "ScriptedEngine", "SimulatedEngine", "logprob_of", "refusal"]
