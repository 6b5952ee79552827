"""Fetches conda-forge's git, with which the agent checks packs. Jobs use their own.

The Dockerfile runs this file by itself, so it imports nothing else of Warmforge.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

_PACKAGES = {"git": "2.51.0", "libiconv": "1.18", "libzlib": "1.3.2", "pcre2": "10.46"}
_FILES = ("bin/git", "lib/libiconv.so.2", "lib/libpcre2-8.so.0", "lib/libz.so.1")


async def fetch(folder: Path) -> None:
    import rattler  # not in the image, which has the program already

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package}=={version}" for package, version in _PACKAGES.items()],
            gateway=rattler.Gateway(cache_dir=scratch / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        needed = [record for record in records if record.name.normalized in _PACKAGES]  # no Perl, and no curl
        await rattler.install(
            needed,
            scratch / "prefix",
            cache_dir=scratch / "packages",
            alternative_target_prefix="/",
            show_progress=False,
        )
        for file in _FILES:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(scratch / "prefix" / file, folder / file)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
