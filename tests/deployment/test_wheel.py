import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from harness.gateway import Gateway
from harness.harmony import json_format
from harness.real_engines import ROOT


def test_the_wheel_alone_serves_from_any_folder(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    (launcher := site / "launch.py").write_text(
        f"import gateway.cli\nassert gateway.cli.__file__.startswith({str(site)!r})\n"
        "if __name__ == '__main__':\n    gateway.cli.main()\n"
    )
    environment = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "TIKTOKEN_ENCODINGS_BASE": "/nowhere"}
    with Gateway("--demo", command=[sys.executable, launcher], environment=environment) as gateway:
        assert gateway.chat(response_format=json_format({"pattern": "^ok$"}))["content"] == '"ok"'
