"""No release of any package can change what the Makefile and the Dockerfile install."""

import hashlib
import json
import re
import shlex
import subprocess
import sys
import zipfile

import pytest
import rattler

from harness.real_engines import ROOT
from tests.deployment.stack import stages

TARGETS = ("run", "test", "lint", "lint-deployment", "test-clients", "bench")


def commands():
    make = ["make", "--dry-run", "--always-make", *TARGETS]
    recipes = subprocess.run(make, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()
    steps = [argument for stage in stages() for instruction, argument in stage if instruction == "RUN"]
    return [command.strip() for line in recipes + steps for command in line.split("&&")]


def pip_installs():
    """The arguments of each `pip install`, with LOCK in place of the lock file's name."""
    found = (re.search(r"\bpip\b.* install (.*)", command) for command in commands())
    return {re.sub(r"\S+\.txt", "LOCK", " ".join(match[1].split())) for match in found if match}


def wheel(folder, name, version, *requirements):
    """Returns the line that locks it."""
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    with zipfile.ZipFile(file := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        info = f"{name}-{version}.dist-info"
        archive.writestr(f"{info}/METADATA", "\n".join(metadata + [f"Requires-Dist: {each}" for each in requirements]))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
    return f"{name}=={version} --hash=sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}\n"


@pytest.mark.parametrize("arguments", sorted(each for each in pip_installs() if "LOCK" in each))
def test_a_newer_release_does_not_reach_an_install_from_a_lock(arguments, tmp_path):
    """An older pip resolves `library[extra]` again, and any pip would look for `unlocked`."""
    locked = wheel(tmp_path, "app", "1", "library[extra]", "unlocked") + wheel(tmp_path, "library", "1")
    (tmp_path / "LOCK").write_text(locked)
    wheel(tmp_path, "library", "2")
    trial = ["--dry-run", "--report", "report.json", "--no-index", "--find-links", "."]
    subprocess.run([sys.executable, "-m", "pip", "install", *shlex.split(arguments), *trial], cwd=tmp_path, check=True)
    chosen = [each["metadata"] for each in json.loads((tmp_path / "report.json").read_text())["install"]]
    assert {each["name"]: each["version"] for each in chosen} == {"app": "1", "library": "1"}


def test_no_other_install_asks_an_index_and_none_fetches_build_tools():
    for arguments in pip_installs():
        assert ("--only-binary :all:" if "LOCK" in arguments else "--no-index") in arguments
    assert {command.split()[1] for command in commands() if command.startswith("npm ")} == {"ci"}


def test_the_clients_lock_is_up_to_date():
    wanted, locked = (
        json.loads((ROOT / f"tests/clients/{name}.json").read_text()) for name in ("package", "package-lock")
    )
    assert locked["packages"][""]["dependencies"] == wanted["dependencies"], "run `make lock`"


def test_the_installed_programs_are_the_locked_builds():
    locked = json.loads((ROOT / "requirements/tools.json").read_text()).get(str(rattler.Subdir.current()))
    for name, files in (locked or pytest.skip("this platform has no lock")).items():
        # Only `make test-clients` installs it.
        if name == "python" and not (ROOT / ".tools/python").exists():
            continue
        records = [json.loads(file.read_text()) for file in (ROOT / ".tools" / name / "conda-meta").glob("*.json")]
        assert {record["sha256"] for record in records} == set(files.values()), name
