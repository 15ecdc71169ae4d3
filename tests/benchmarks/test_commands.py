"""The benchmarks, run as their users run them."""

import json
import re
import subprocess
import sys

from harness.gateway import COMMAND
from harness.real_engines import ROOT


def run(module, *arguments):
    result = subprocess.run([sys.executable, "-m", module, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_streams_end_right_nothing_is_lost_and_memory_holds_through_every_fault():
    table = run("benchmarks.faults", "--quick")
    rows = dict(re.findall(r"^(.{23}) (.*)$", table, re.MULTILINE))
    rows = {name.strip(): value for name, value in rows.items()}
    assert all(kind in rows["Right"] for kind in ("chat", "stored", "background_stream", "background_polled")), table
    assert "store_unavailable" in rows["Refused up front (503)"], table
    assert re.fullmatch(r"0 of [1-9]\d* acknowledged", rows["Lost"]), table


def test_two_versions_are_compared(tmp_path):
    table = run("benchmarks", "baseline:short", "--baseline", COMMAND, "--quick", "--out", tmp_path)
    ((only,),) = [row["rounds"] for row in json.loads((tmp_path / "baseline.json").read_text())["rows"]]
    assert f"| {only['gateway'] / only['baseline']:.2f} |" in table


def test_a_workload_gives_a_table_and_a_file(tmp_path):
    assert "| `short` |" in run("benchmarks", "short", "--quick", "--out", tmp_path)
    (row,) = json.loads((tmp_path / "compare.json").read_text())["rows"]
    assert len(row["runs"]) == 1 and row["prompt_tokens"] > 50
