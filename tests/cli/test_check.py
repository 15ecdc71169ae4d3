import pytest

from harness.gateway import run_command


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("demo = true\nport = 'eighty'", "bad value for port"),
        ("demo = true\nhost = '0.0.0.0'", "open to the network"),
        ("quiet = true", "give exactly one of"),
        ("model = 'a/b'\nllama_server = 'no-such-program'", "no-such-program was not found"),
        ("demo = true\nssl_certfile = 'FILE'", "PEM certificate"),
    ],
)
def test_a_bad_file_gets_the_message_of_a_start(tmp_path, text, message):
    (file := tmp_path / "gateway.toml").write_text(text.replace("FILE", str(file)))
    checked, started = (run_command(command, "--config", file) for command in ("check", "serve"))
    assert checked.returncode == started.returncode == 1
    assert checked.stderr == started.stderr and message in checked.stderr


def test_a_good_file_passes_beside_its_running_gateway_and_nothing_is_written(gateway, engine, tmp_path):
    (file := tmp_path / "gateway.toml").write_text(f"backend = '{engine.url}'\nport = {gateway.http.base_url.port}")
    assert run_command("check", "--config", file, "--store", tmp_path / "store").returncode == 0
    assert list(tmp_path.iterdir()) == [file]
