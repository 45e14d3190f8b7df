"""Installs conda-forge packages. Arguments: a download folder, the prefix, and the packages."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Client, Gateway, VirtualPackage, install, solve
from rattler.networking import RetryMiddleware


async def main(downloads: Path, prefix: Path, packages: list[str]) -> None:
    client = Client([RetryMiddleware(3)])
    records = await solve(
        ["conda-forge"],
        packages,
        gateway=Gateway(cache_dir=downloads / "index", client=client),
        virtual_packages=VirtualPackage.detect(),
        channel_relations="disabled",
    )
    await install(
        records,
        prefix,
        cache_dir=downloads / "packages",
        client=client,
        show_progress=sys.stderr.isatty(),
    )


try:
    asyncio.run(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
except Exception as error:  # noqa: BLE001 - rattler's errors share no base class
    print(error, file=sys.stderr, flush=True)
    os._exit(1)
# Now and then rattler's threads crash an interpreter that is shutting down.
os._exit(0)
