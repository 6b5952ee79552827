"""Fetches the program that the compiler launcher runs: conda-forge's ccache.

With the libraries beside it, it needs only glibc 2.17, so it runs wherever GitHub's runner does. The Dockerfile runs
this file by itself, so it imports nothing else of Warmforge.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

PACKAGES = (
    "ccache==4.14",
    "libgcc==16.2.0",
    "libhiredis==1.3.0",
    "libstdcxx==16.2.0",
    "libzlib==1.3.2",
    "xxhash==0.8.3",
    "zstd==1.5.7",
)
IN_IMAGE = Path("/usr/local/lib/warmforge")

_FILES = {
    "bin": ("ccache",),
    "lib": ("libgcc_s.so.1", "libhiredis.so.1", "libstdc++.so.6", "libxxhash.so.0", "libz.so.1", "libzstd.so.1"),
}


async def fetch(folder: Path) -> None:
    import rattler  # not in the image, which has the programs already

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        records = await rattler.solve(
            ["conda-forge"],
            PACKAGES,
            gateway=rattler.Gateway(cache_dir=scratch / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        prefix = scratch / "prefix"
        # ccache then reads /etc/ccache.conf, as a distribution's does.
        await rattler.install(
            records, prefix, cache_dir=scratch / "packages", alternative_target_prefix="/", show_progress=False
        )
        for kind, files in _FILES.items():
            (folder / kind).mkdir(parents=True)
            for file in files:
                shutil.copy(prefix / kind / file, folder / kind)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
