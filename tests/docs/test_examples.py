"""Runs the manual's examples as a reader would, against the demo."""

import doctest
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from gateway.cli import _group
from gateway.config.loading import load_settings
from harness.gateway import Gateway, clean_environment
from tests.docs.pages import PAGES, blocks_of, every_page

ADDRESS = "127.0.0.1:8800"
END_OF_BLOCK = "=== end of block ===\n"
# For examples that show no reply. It retries, since a busy machine may write a capture later than the page allows for.
STRICT_CURL = 'curl() { command curl --fail-with-body --retry 3 --retry-all-errors "$@"; }\n'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the files that the pages tell the reader to save."""
    folder = tmp_path_factory.mktemp("reader")
    for block in (block for page in PAGES for block in blocks_of(page) if block.note.startswith("file: ")):
        (folder / block.note.removeprefix("file: ")).write_text(block.code)
    return folder


@pytest.fixture(scope="module")
def demo(folder):
    notes = f"mcp.notes.command = {json.dumps([sys.executable, str(folder / 'notes.py')])}"
    no_pauses = {"TEST_CONSTANTS": json.dumps({"gateway.engines.demo.server._SECONDS_A_FRAME": 0})}
    with Gateway("--demo", "--capture", "all", config=notes, environment=no_pauses) as gateway:
        gateway.wait_until_ready()
        yield gateway


@pytest.fixture
def run(demo, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(PATH=path, no_proxy="127.0.0.1", HARMONY_GATEWAY_STORE=str(folder / "store"))

    def run(*command, code):
        code = code.replace(ADDRESS, demo.url.removeprefix("http://"))
        done = subprocess.run(
            [*command, code], cwd=folder, env=environment, text=True, capture_output=True, timeout=240
        )
        assert done.returncode == 0, code + done.stdout + done.stderr
        return done.stdout

    return run


def examples(page, language):
    """A shell block counts if it calls the gateway or shows its output. The others would start or install something."""
    blocks = [block for block in blocks_of(page) if block.language == language and not block.note]
    return [block for block in blocks if language != "sh" or block.output or re.match(f"curl .*{ADDRESS}", block.code)]


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if examples(page, language)], ids=lambda p: p.stem)


def check_output(block, printed):
    """`...` stands for any text."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    if block.output is not None:
        assert doctest.OutputChecker().check_output(block.output, printed, flags), f"{block.code}\nprinted\n{printed}"


@pages_with("python")
def test_python_examples(page, run):
    blocks = examples(page, "python")
    program = f"\nprint({END_OF_BLOCK!r}, end='')\n".join(block.code for block in blocks)
    for block, printed in zip(blocks, run(sys.executable, "-c", code=program).split(END_OF_BLOCK), strict=True):
        check_output(block, printed)


@pages_with("sh")
def test_shell_examples(page, run):
    for block in examples(page, "sh"):
        check_output(
            block, run("bash", "-eo", "pipefail", "-c", code=block.code if block.output else STRICT_CURL + block.code)
        )


@every_page
def test_commands_and_their_flags_exist(page):
    scripts = "".join(block.code for block in blocks_of(page) if block.language == "sh").replace("\\\n", "")
    for line in re.findall(r"(?:^|bin/|\| |  )harmony-gateway (\w[^|>&\n]*)", scripts, re.MULTILINE):
        command, words = _group, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        known = {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


@every_page
def test_config_examples_load(page, tmp_path, monkeypatch):
    for block in blocks_of(page):
        if block.language == "toml" and not block.note:
            for variable in re.findall(r"\$\{(\w+)\}", block.code):
                monkeypatch.setenv(variable, "a-value-that-is-long-enough-for-a-secret")
            has_engine = {"backend", "models", "model", "demo"} & set(tomllib.loads(block.code))
            file = tmp_path / "gateway.toml"
            text = re.sub(r'"\.\.\."', lambda digest: f'"{digest.start():064}"', block.code)
            file.write_text(text if has_engine else f"demo = true\n{text}")
            load_settings({}, file)
