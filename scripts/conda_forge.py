"""Locks and installs the programs from conda-forge that the tests need.

conda_forge.py lock            writes the newest builds for this platform to requirements/tools.json
conda_forge.py install NAME    installs exactly the locked builds into .tools/NAME
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

import rattler

ROOT = Path(__file__).resolve().parent.parent
LOCK = ROOT / "requirements/tools.json"
PLATFORM = str(rattler.Subdir.current())
CHANNEL = rattler.Channel("conda-forge")

PACKAGES = {
    # The version that the recorded exchanges in tests/data/wire come from.
    "llama.cpp": "llama.cpp ==9222" if sys.platform == "darwin" else "llama.cpp ==9222 cpu*",
    "postgresql": "postgresql >=16",
    "docker-compose": "docker-compose >=5",
    # The version of the image in compose.yaml.
    "nginx": "nginx ==1.31.1",
    "kustomize": "kustomize >=5",
    "prometheus": "prometheus >=2.34",
    # inference-perf needs a newer Python than the gateway does.
    "python": "python 3.12.* *cpython",
}


async def lock():
    locked = json.loads(LOCK.read_text()) | {PLATFORM: {name: await _solve(name) for name in PACKAGES}}
    LOCK.write_text(json.dumps(locked, indent=1, sort_keys=True) + "\n")


async def install(name):
    if locked := json.loads(LOCK.read_text()).get(PLATFORM):
        files = locked[name]
    else:
        print(f"Taking the newest {name} that fits. `make lock-tools` pins it for {PLATFORM}.", file=sys.stderr)
        files = await _solve(name)
    records = [_record(path, sha256) for path, sha256 in files.items()]
    await rattler.install(records, _prefix_for(name), show_progress=sys.stderr.isatty())


async def _solve(name):
    """The SHA-256 of each file to install, by its path in the channel."""
    records = await rattler.solve([CHANNEL], [PACKAGES[name]], virtual_packages=rattler.VirtualPackage.detect())
    return {f"{record.subdir}/{record.file_name}": record.sha256.hex() for record in records}


def _record(path, sha256):
    subdir, file = path.split("/")
    name, version, build = file.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
    return rattler.RepoDataRecord(package, file, CHANNEL.base_url + path, CHANNEL.base_url)


def _prefix_for(name):
    folder = ROOT / ".tools" / name
    if name != "postgresql" or os.geteuid() != 0 or folder.exists():
        return folder.resolve()
    # Under root the tests run it as another user, who may not be able to read the checkout.
    shared = Path(tempfile.mkdtemp(prefix="harmony-gateway-postgresql-", dir="/var/tmp"))
    shared.chmod(0o755)
    folder.parent.mkdir(exist_ok=True)
    folder.unlink(missing_ok=True)
    folder.symlink_to(shared)
    return shared


match sys.argv[1:]:
    case ["lock"]:
        asyncio.run(lock())
    case ["install", name] if name in PACKAGES:
        asyncio.run(install(name))
    case _:
        sys.exit(__doc__)
# rattler's threads can abort the interpreter while it shuts down, which would fail a finished install.
os._exit(0)
