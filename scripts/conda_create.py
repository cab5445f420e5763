"""Usage: conda_create.py PREFIX SPEC...

Installs conda-forge packages with py-rattler, for a machine that has no conda client.
"""

import asyncio
import sys

import rattler


async def create(prefix: str, specs: list[str]) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=host)
    await rattler.install(records, prefix)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
