import concurrent.futures
import shlex
import subprocess
import threading

import pytest

from gateway.config import Settings
from gateway.core.errors import StartError
from gateway.store.backup import back_up
from harness.gateway import Gateway, run_command
from harness.harmony import THOUGHT, answer
from harness.real_engines import ROOT
from harness.stores import SECRET


def copy_while_writing(gateway, copy):
    """Returns the responses that were stored before the copy began."""
    stored, is_copied = [gateway.respond(include=["reasoning.encrypted_content"]) for _ in range(20)], threading.Event()

    def write():
        while not is_copied.wait(0.01):
            gateway.respond()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            copy()
        finally:
            is_copied.set()
        writing.result()
    return stored


def check_restored(gateway, engine, stored):
    assert [gateway.responses("GET", f"/{each['id']}")["output"][-1] for each in stored] == [
        each["output"][-1] for each in stored
    ]
    assert gateway.respond(previous_response_id=stored[0]["id"])["status"] == "completed"
    # Only the same secret can read this item.
    reasoning = {"type": "reasoning", "summary": [], "encrypted_content": stored[0]["output"][0]["encrypted_content"]}
    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "1", "output": "done"}
    gateway.respond(input=[{"role": "user", "content": "Hi"}, reasoning, call, result])
    assert stored[0]["output"][0]["content"][0]["text"] in engine.prompt()


@pytest.mark.parametrize("secret", [(), ("--secret", SECRET)], ids=["secret in a file", "secret in the settings"])
def test_a_copy_of_a_running_store_opens_whole(engine, tmp_path, secret):
    engine.say(THOUGHT + answer("Hello."))
    store, copy = ("--store", tmp_path / "store", *secret), tmp_path / "backups" / "copy"
    copy.parent.mkdir()
    with Gateway("--backend", engine.url, *store) as gateway:
        stored = copy_while_writing(gateway, lambda: run_command("backup", copy, *store).check_returncode())
    modes = {file.name: file.stat().st_mode & 0o777 for file in copy.parent.iterdir()}
    assert modes == {"copy": 0o600, "copy.secret": 0o600}
    with Gateway("--backend", engine.url, "--store", copy) as restored:
        check_restored(restored, engine, stored)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "there is no store"),
        (["store"], "holds no secret"),
        (["store", "store.secret"], "not a database"),
        (["store", "store.secret", "copy"], "copy exists already"),
        (["store", "store.secret", "copy-wal"], "copy-wal exists already"),
    ],
)
def test_a_backup_that_fails_says_why_and_leaves_nothing(tmp_path, files, message):
    for name in files:
        (tmp_path / name).write_text("some text")
    with pytest.raises(StartError, match=message):
        back_up(Settings(store=tmp_path / "store"), tmp_path / "copy")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == dict.fromkeys(files, "some text")


def test_the_runbooks_commands_copy_postgresql(engine, postgres, tmp_path):
    engine.say(THOUGHT + answer("Hello."))
    source, target = postgres.new_database(), postgres.new_database()
    with pytest.raises(StartError, match="pg_dump"):
        back_up(Settings(store=source, secret=SECRET), tmp_path / "copy")

    def run(program, url):
        (line,) = [line for line in (ROOT / "docs/operations.md").read_text().split("\n") if line.startswith(program)]
        arguments = [url if word.startswith("postgresql://") else word for word in shlex.split(line)[1:]]
        subprocess.run([ROOT / ".tools/postgresql/bin" / program, *arguments], cwd=tmp_path, check=True)

    with Gateway("--backend", engine.url, "--store", source, "--secret", SECRET) as gateway:
        stored = copy_while_writing(gateway, lambda: run("pg_dump", source))
    run("pg_restore", target)
    with Gateway("--backend", engine.url, "--store", target, "--secret", SECRET) as restored:
        check_restored(restored, engine, stored)
