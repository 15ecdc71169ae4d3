"""Install a program that the tests need into .tools/NAME. Usage: install_from_conda_forge.py NAME"""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve

PACKAGES = {
    # The version that the recorded exchanges in tests/data/wire come from.
    "llama.cpp": "llama.cpp ==9222" if sys.platform == "darwin" else "llama.cpp ==9222 cpu*",
    "postgresql": "postgresql >=16",
}


async def main(name):
    records = await solve(["conda-forge"], [PACKAGES[name]], virtual_packages=VirtualPackage.detect())
    await install(records, Path(__file__).resolve().parent.parent / ".tools" / name, show_progress=sys.stderr.isatty())


asyncio.run(main(sys.argv[1]))
