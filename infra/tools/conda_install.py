"""Install conda-forge packages: conda_install.py PREFIX SUBDIR SPEC..."""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def install(prefix: str, subdir: str, specs: list[str]) -> None:
    platform = rattler.Subdir(subdir)
    # Packages for another platform are solved for Lambda's C library, since this machine's says nothing about it.
    glibc = rattler.PackageName("__glibc"), rattler.Version("2.34"), rattler.BuildString("0")
    system: list[rattler.GenericVirtualPackage | rattler.VirtualPackage] = (
        [*rattler.VirtualPackage.detect()]
        if platform == rattler.Subdir.current()
        else [rattler.GenericVirtualPackage(*glibc)]
    )
    # A cache of its own: an interrupted download leaves nothing that the next attempt would trust.
    with tempfile.TemporaryDirectory(dir=prefix) as cache:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=Path(cache, "index")),
            platforms=[platform, rattler.Subdir("noarch")],
            virtual_packages=system,
        )
        await rattler.install(
            records,
            prefix,
            cache_dir=Path(cache, "packages"),
            platform=platform,
            execute_link_scripts=False,
            show_progress=False,
        )


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2], sys.argv[3:]))
