import pytest

from tests.clients.loop import run_loop, step

SWITCHED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "EXTERNAL_SKILLS")
OFFLINE = {
    **{f"OPENCODE_DISABLE_{name}": "1" for name in SWITCHED_OFF},
    "OPENCODE_PURE": "1",
    "npm_config_offline": "true",
}


@pytest.fixture
def opencode(node_modules, config_for, workspace, run):
    # Its install script is not run, so the program is still in the package for this platform.
    program = min(node_modules.glob("opencode-*/bin/opencode"), key=lambda path: len(str(path)))
    (workspace / "opencode.json").write_text(config_for("opencode"))
    # With a title given, it does not ask the model for one at the same time.
    command = (program, "run", "--title", "Test", "Change the greeting.")
    return lambda: run(*command, GATEWAY_API_KEY="any", **OFFLINE).stdout.strip()


def test_a_command_and_an_edit(opencode, engine, workspace):
    file = workspace / "greeting.txt"
    shown, edited = run_loop(
        engine,
        opencode,
        step("Read it first.", "bash", {"command": "tr a-z A-Z < greeting.txt"}),
        step("Now edit it.", "edit", {"filePath": str(file), "oldString": "Hello", "newString": "Bye"}),
    )
    assert "HELLO" in shown and "success" in edited
    assert file.read_text() == "Bye\n"
