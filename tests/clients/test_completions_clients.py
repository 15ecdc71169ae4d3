"""Clients of /v1/completions, on their default settings, through the gateway to a real llama-server."""

import json
import os
from pathlib import Path

import pytest

from harness import real_engines, tiny_model
from harness.gateway import Gateway

# Set by `make test-clients`.
ENVIRONMENT = os.environ.get("TEST_PYTHON_CLIENTS")
pytestmark = pytest.mark.skipif(not ENVIRONMENT, reason="`make test-clients` installs and runs these clients")

LLAMA_INDEX = """
import json, sys
from llama_index.llms.openai_like import OpenAILike

llm = OpenAILike(model="tiny", api_base=sys.argv[1], api_key="any")
print(json.dumps([llm.complete(sys.argv[2]).text, [*llm.stream_complete(sys.argv[2])][-1].text]))
"""


@pytest.fixture(scope="module")
def real(scripted_gguf):
    with real_engines.llama(scripted_gguf) as url, Gateway("--backend", url) as gateway:
        yield gateway


def test_llama_index(real, run):
    done = run(Path(ENVIRONMENT, "bin/python"), "-c", LLAMA_INDEX, f"{real.url}/v1", "Hello")
    assert json.loads(done.stdout) == [" from a tiny model!"] * 2


def test_inference_perf(real, run, workspace):
    (folder := workspace / "model").mkdir()
    tiny_model.write_scripted_folder(folder)
    lengths = {"min": 24, "max": 24, "mean": 24, "std_dev": 0}
    config = {
        "server": {"type": "vllm", "base_url": real.url},
        "api": {"streaming": True},
        "tokenizer": {"pretrained_model_name_or_path": str(folder)},
        "data": {"type": "random", "input_distribution": lengths, "output_distribution": lengths},
        "load": {"type": "constant", "num_workers": 1, "stages": [{"rate": 5, "duration": 2}]},
        "storage": {"local_storage": {"path": "report"}},
    }
    (workspace / "config.yaml").write_text(json.dumps(config))
    run(Path(ENVIRONMENT, "bin/inference-perf"), "--config_file", "config.yaml", HF_HUB_OFFLINE="1")
    report = json.loads((workspace / "report/summary_lifecycle_metrics.json").read_text())
    assert (report["successes"]["count"], report["failures"]["count"]) == (10, 0)
    assert report["successes"]["output_tokens"]["total"] == 10 * 24
