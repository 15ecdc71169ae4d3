"""Install conda-forge's llama.cpp into a folder, for the tests. Usage: install_llama_server.py DIR"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve

# The version that the recorded exchanges in tests/data/wire come from.
PACKAGE = "llama.cpp ==9222" if sys.platform == "darwin" else "llama.cpp ==9222 cpu*"


async def main(prefix):
    records = await solve(["conda-forge"], [PACKAGE], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=sys.stderr.isatty())


asyncio.run(main(sys.argv[1]))
