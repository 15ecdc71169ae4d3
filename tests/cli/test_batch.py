import json
import re

import pytest

from harness.gateway import run_command
from tests.jobs.batch_files import ids_of, line, numbered


@pytest.fixture
def run(gateway, tmp_path):
    def run(lines, *flags):
        (tmp_path / "in.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")
        return run_command("batch", tmp_path / "in.jsonl", "--url", gateway.url, *flags)

    return run


def saved(file):
    return [json.loads(each) for each in file.read_text().splitlines()]


def test_results_are_saved_never_overwritten_and_can_be_fetched_again(run, tmp_path, engine):
    first = run(numbered(3))
    output = tmp_path / "in.output.jsonl"
    assert (first.returncode, first.stdout) == (0, f"3 of 3 succeeded: {output}\n")
    assert sorted(each["custom_id"] for each in saved(output)) == ids_of(3)
    assert "exists already" in run(numbered(3)).stderr
    batch_id = re.search(r"batch_\w+", first.stderr)[0]
    assert run(numbered(3), "--resume", batch_id, "-o", tmp_path / "again.jsonl").returncode == 0
    assert (tmp_path / "again.jsonl").read_bytes() == output.read_bytes() and len(engine.requests) == 3


def test_the_endpoint_comes_from_the_file_and_a_bad_line_fails_the_command(run, tmp_path):
    result = run(["{broken", line("a", "/v1/responses", input="Hi")])
    assert result.returncode == 1 and "1 of 2 failed" in result.stdout
    assert saved(tmp_path / "in.output.jsonl")[0]["response"]["body"]["object"] == "response"
    assert saved(tmp_path / "in.errors.jsonl")[0]["error"]["line"] == 1


def test_a_failure_is_explained(run):
    assert "The file holds no request." in run([]).stderr
    assert "No batch has this id" in run([], "--resume", "batch_1").stderr
