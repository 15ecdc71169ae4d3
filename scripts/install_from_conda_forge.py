"""Install a program that the tests need into .tools/NAME. Usage: install_from_conda_forge.py NAME"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from rattler import VirtualPackage, install, solve

PACKAGES = {
    # The version that the recorded exchanges in tests/data/wire come from.
    "llama.cpp": "llama.cpp ==9222" if sys.platform == "darwin" else "llama.cpp ==9222 cpu*",
    "postgresql": "postgresql >=16",
    "docker-compose": "docker-compose >=5",
    # The version of the image in compose.yaml.
    "nginx": "nginx ==1.31.1",
    "kustomize": "kustomize >=5",
}


def prefix_for(name):
    folder = Path(__file__).resolve().parent.parent / ".tools" / name
    if name != "postgresql" or os.geteuid() != 0:
        return folder
    # Under root the tests run it as another user, who may not be able to read the checkout.
    shared = Path(tempfile.mkdtemp(prefix="harmony-gateway-postgresql-", dir="/var/tmp"))
    shared.chmod(0o755)
    folder.parent.mkdir(exist_ok=True)
    folder.unlink(missing_ok=True)
    folder.symlink_to(shared)
    return shared


async def main(name):
    records = await solve(["conda-forge"], [PACKAGES[name]], virtual_packages=VirtualPackage.detect())
    await install(records, prefix_for(name), show_progress=sys.stderr.isatty())


asyncio.run(main(sys.argv[1]))
# rattler's threads can abort the interpreter while it shuts down, which would fail a finished install.
os._exit(0)
