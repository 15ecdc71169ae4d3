"""The dashboard and the alert rules, against promtool and a real Prometheus that scrapes a gateway."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from harness.engine import Say
from harness.gateway import Gateway, free_port, wait_for
from harness.harmony import THOUGHT, answer
from harness.real_engines import ROOT

RULES = ROOT / "config/alerts.yaml"
KEYS = '[keys.alice]\nkey = "alices"\n[keys.prometheus]\nkey = "scrapers"\nmetrics = true\nmodels = []'


@pytest.fixture(scope="module")
def watched(shared_engine):
    with Gateway("--backend", shared_engine.url, "--workers", 2, config=KEYS) as gateway:
        # Each request has a new connection, and so may reach either worker.
        gateway.http.headers.update({"authorization": "Bearer alices", "connection": "close"})
        yield gateway


@pytest.fixture
def promtool():
    if not (program := shutil.which("promtool", path=f"{ROOT}/.tools/promtool:{os.environ['PATH']}")):
        give_up = pytest.fail if os.environ.get("TEST_NEEDS_PROMTOOL") else pytest.skip
        give_up("promtool is missing: install it, or run scripts/install-promtool")

    def run(*arguments, text=None):
        done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@contextlib.contextmanager
def prometheus_for(gateway, folder):
    job = {
        "job_name": "harmony-gateway",
        "authorization": {"credentials": "scrapers"},
        "static_configs": [{"targets": [gateway.url.removeprefix("http://")]}],
    }
    intervals = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    (folder / "config").write_text(
        json.dumps({"global": intervals, "rule_files": [str(RULES)], "scrape_configs": [job]})
    )
    address = f"127.0.0.1:{free_port()}"
    command = [ROOT / ".tools/prometheus/bin/prometheus", "--config.file=config", f"--web.listen-address={address}"]
    with (
        subprocess.Popen([*command, "--log.level=error"], cwd=folder) as process,
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=30) as client,
    ):

        def is_up():
            assert process.poll() is None
            with contextlib.suppress(httpx.ConnectError):
                return client.get("rules").status_code == 200

        try:
            wait_for(is_up)
            yield lambda path, **query: client.get(path, params=query).raise_for_status().json()["data"]
        finally:
            process.kill()


def send_all_kinds(gateway, engine):
    repaired = Say("<|channel|>final<|message|>Hi there<|start|>user<|message|>", cached=16, pace=0.002)
    engine.say(repaired, Say(THOUGHT, fault="error"), answer("Hello."))
    gateway.chat()
    gateway.events()


def test_promtool_accepts_the_metrics_and_sees_each_alert_fire(promtool, watched, engine):
    send_all_kinds(watched, engine)
    promtool("check", "metrics", text=watched.http.get("/metrics", headers={"authorization": "Bearer scrapers"}).text)
    promtool("check", "rules", RULES)
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))


def test_prometheus_answers_every_query_of_the_dashboard_and_the_alerts(watched, engine, tmp_path):
    panels = json.loads((ROOT / "config/grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries = [query.replace("$__rate_interval", "1m").replace("$job", ".+") for query in queries]
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    # Without its threshold, a rule gives a value only if its metrics and labels exist.
    unanswered = {*queries, *(re.sub(r" (>|==) [\d.]+$", "", rule["expr"]) for rule in rules)}
    with prometheus_for(watched, tmp_path) as ask:

        def has_value(query):
            return any(series["value"][1] != "NaN" for series in ask("query", query=query)["result"])

        def all_are_answered():
            send_all_kinds(watched, engine)
            unanswered.difference_update(list(filter(has_value, unanswered)))
            return not unanswered

        wait_for(lambda: has_value("up == 1"), 60)
        with contextlib.suppress(AssertionError):
            wait_for(all_are_answered)
        assert not unanswered
        assert not has_value("resets(harmony_gateway_requests_total[1m]) > 0")
        wait_for(lambda: [rule["health"] for rule in ask("rules")["groups"][0]["rules"]] == ["ok"] * len(rules))
