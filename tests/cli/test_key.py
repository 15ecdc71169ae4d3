import concurrent.futures
import json
import tomllib

import pytest
from click.testing import CliRunner

from gateway.cli.key import command
from gateway.config.loading import load_settings
from gateway.config.tables import digest_of
from gateway.core.errors import StartError
from harness.gateway import COMMAND, clean_environment, run_command, start

COMMENTED = """\
# Our gateway.
backend = "http://127.0.0.1:8000"   # the engine

# Alice is in research.
[keys.alice]
key = "first"
# She asked for more.
concurrency = 3   # for now

# The browser is for everyone.
[mcp.browser]
url = "http://127.0.0.1:8001"

[keys."b.ob"]
key = ["second", "third"]
# The end.
"""
LAYOUTS = {
    "tables": COMMENTED,
    "inline": 'keys = { alice = { key = "first", concurrency = 3 }, "b.ob" = { key = "second" } }',
    "dotted": 'keys.alice.key = "first"\nquiet = true\nkeys.alice.concurrency = 3\nkeys."b.ob".key = "second"',
    "rows": '[keys]\nalice = { key = "first", concurrency = 3 }\n"b.ob".key = "second"',
    "spaced": '  [ keys . "alice" ] # hers\n  key = "first"\n  concurrency = 3\n[keys.\'b.ob\']\nkey = "second"',
}


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "gateway.toml").write_text(COMMENTED)
    return path


def key(file, *arguments, **options):
    result = CliRunner().invoke(command, [*arguments, "--config", str(file)], catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def digests(file):
    return {name: set(table.digests) for name, table in load_settings({}, file).keys.items()}


def hashed(*keys):
    return {digest_of(each.encode()) for each in keys}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_life_of_a_key(file, layout):
    file.write_text(LAYOUTS[layout])
    bob = digests(file)["b.ob"]
    carol = key(file, "add", 'c"a.röl')
    renewed = key(file, "rotate", "alice", "--keep-old")
    assert digests(file) == {"alice": hashed("first", renewed), "b.ob": bob, 'c"a.röl': hashed(carol)}
    key(file, "revoke", "alice", "--old")
    assert digests(file)["alice"] == hashed(renewed)
    again = key(file, "rotate", "alice")
    assert digests(file)["alice"] == hashed(again) and load_settings({}, file).keys["alice"].concurrency == 3
    assert not any(each in file.read_text() for each in (carol, renewed, again))
    key(file, "revoke", "alice")
    key(file, "revoke", "b.ob")
    assert digests(file) == {'c"a.röl': hashed(carol)}


@pytest.mark.parametrize(("prefix", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_comments_the_mode_and_a_symlink_stay(file, prefix, line_end):
    def saved(text):
        return (prefix + text.replace("\n", line_end)).encode()

    file.write_bytes(saved(COMMENTED))
    file.chmod(0o640)
    (link := file.with_name("link.toml")).symlink_to(file.name)
    key(link, "add", "carol")
    assert file.read_bytes().startswith(saved(COMMENTED))
    key(link, "rotate", "alice")
    assert b"# The browser is for everyone.%b[mcp.browser]" % line_end.encode() in file.read_bytes()
    key(link, "revoke", "alice")
    key(link, "revoke", "carol")
    without_alice = COMMENTED.replace('[keys.alice]\nkey = "first"\n', "").replace("concurrency = 3   # for now\n", "")
    assert file.read_bytes().split() == saved(without_alice).split()
    assert file.read_bytes().count(b"\n") == file.read_bytes().count(line_end.encode())
    assert file.stat().st_mode & 0o777 == 0o640 and link.is_symlink()
    assert sorted(file.parent.iterdir()) == [file, link]


def test_a_new_file_is_private_and_the_list_shows_no_secret(tmp_path):
    file = tmp_path / "new.toml"
    key(file, "add", "alice", "--models", "a", "--models", "b", "--concurrency", "4", "--metrics")
    key(file, "rotate", "alice", "--keep-old")
    assert file.stat().st_mode & 0o777 == 0o600
    expected = {"name": "alice", "keys": 2, "models": ["a", "b"], "metrics": True, "concurrency": 4}
    assert json.loads(key(file, "list", "--json")) == [expected]
    assert key(file, "list") == 'alice  keys=2  models=["a", "b"]  metrics=true  concurrency=4'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add", "alice"], "already"),
        (["add", "carol", "--concurrency", "0"], "bad value for --concurrency"),
        (["add", "carol", "--mcp", "python"], r"no table \[mcp.python\]"),
        (["rotate", "carol"], "no key named carol"),
        (["revoke", "carol"], "no key named carol"),
        (["revoke", "alice", "--old"], "newest key is not known"),
    ],
)
def test_a_mistake_changes_nothing(file, arguments, message):
    with pytest.raises(StartError, match=message):
        key(file, *arguments)
    assert file.read_text() == COMMENTED


def test_a_file_that_needs_variables_is_edited_with_a_warning(file):
    file.write_text('backend_key = "${NOT_SET_HERE}"\n' + COMMENTED)
    result = CliRunner().invoke(command, ["revoke", "alice", "--config", str(file)])
    assert result.exit_code == 0 and "NOT_SET_HERE" in result.stderr and "keys.alice" not in file.read_text()


def test_revoking_the_last_key_leaves_the_gateway_closed(file):
    key(file, "revoke", "alice")
    key(file, "revoke", "b.ob")
    assert list(digests(file)) == ["nobody"]


def test_an_existing_key_moves_from_api_key_to_its_name(file):
    file.write_text('api_key = ["old", "other"]')
    key(file, "add", "carol", "--existing", input="old\n")
    settings = load_settings({}, file)
    assert settings.api_key == ["other"] and digests(file) == {"carol": hashed("old")} and settings.keys["carol"].owner


def test_commands_that_run_at_once_lose_no_key(file):
    names = [f"user{number}" for number in range(4)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        made = pool.map(lambda name: run_command("key", "add", name, "--config", file).stdout.strip(), names)
    assert {name: hashed(each) for name, each in zip(names, made, strict=True)}.items() <= digests(file).items()


def test_a_printed_table_is_not_appended_twice(file):
    file.write_text("[keys.bob]\nkey = 'b' # no line break")

    def append():
        with file.open("a") as stdout, file.with_name("errors").open("w") as stderr:
            return start([COMMAND, "key", "alice"], stdout=stdout, stderr=stderr, env=clean_environment()).wait(60)

    assert [append(), append()] == [0, 1]
    assert list(tomllib.loads(file.read_text())["keys"]) == ["bob", "alice"]
    assert "key rotate" in file.with_name("errors").read_text()
