"""Checks a pack that a job offers. Git never hashes a stored object again, so the index must not come from the job."""

import asyncio
import contextlib
import os
import resource
from pathlib import Path
from typing import BinaryIO

from warmforge.agent.git.pack_list import MAX_BYTES
from warmforge.agent.git.synced_file import SyncedFile

_MAX_OBJECTS = 2_000_000  # git needs about 100 bytes of memory for each
_MEMORY_BYTES = 288 << 20  # the agent has 512 MiB
_SECONDS = 900
_CHUNK_BYTES = 1 << 20
_INDEX_PACK = ("-c", "core.deltaBaseCacheLimit=32m", "-c", "core.bigFileThreshold=16m", "index-pack", "--threads=1")
_ENVIRONMENT = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": os.devnull}


class UnfitPack(Exception):
    pass


def count_objects(offered: BinaryIO) -> int:
    return int.from_bytes(os.pread(offered.fileno(), 4, 8))


async def verify(git: Path, offered: BinaryIO, pack: Path) -> Path:
    """Copies the pack out of the job's reach, and returns an index in which each name is the hash of its object."""
    if count_objects(offered) > _MAX_OBJECTS:
        raise UnfitPack(f"it has over {_MAX_OBJECTS:,} objects. Use a `fetch-depth` or a `filter`")
    await asyncio.to_thread(_copy, offered, pack)
    process = await asyncio.create_subprocess_exec(
        *(git, *_INDEX_PACK, pack),
        env=_ENVIRONMENT,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
        async with asyncio.timeout(_SECONDS):
            _, errors = await process.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise UnfitPack(f"it failed git's check: {errors.decode(errors='replace').strip()[-200:]}")
    return pack.with_suffix(".idx")


def _copy(offered: BinaryIO, pack: Path) -> None:
    with contextlib.closing(SyncedFile(pack)) as copy:
        while chunk := offered.read(_CHUNK_BYTES):
            if copy.size > MAX_BYTES:
                raise UnfitPack(f"it has over {MAX_BYTES >> 30} GiB. Use a `fetch-depth` or a `filter`")
            copy.write(chunk)
