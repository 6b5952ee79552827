"""The agent's side of the kernel caches. Entries and lists are stored through the cache's usual routes."""

import asyncio
import contextlib
import hashlib
import json
import re
from collections.abc import Mapping

from warmforge.agent.job import PodJob
from warmforge.cache.backend import Chunks, read_start
from warmforge.cache.client.remote import HitOrigin
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.tools import kernels
from warmforge.protocol.scopes import CacheAccess
from warmforge.protocol.tools import KERNELS


class KernelRoutes:
    def __init__(self, job: PodJob, tiers: TieredCache) -> None:
        self._job, self._tiers = job, tiers

    async def read_lists(self, asked: Mapping[str, str]) -> str:
        """Each version of the list that the job may read, from both tiers, because either may be newer."""
        access = self._job.access
        if access is None or not access.toolchain:
            return json.dumps({"path": None, "lists": []})
        name = hashlib.sha256(repr((access.toolchain, self._job.name_key, asked.get("identity"))).encode()).hexdigest()
        await self._tiers.catch_up(access)
        keys = [kernels.list_key(name, scope) for scope in access.read if kernels.may_list(access, scope)]
        found = await asyncio.gather(*(read(access, key) for key in keys for read in (self._local, self._shared)))
        texts = [content.decode(errors="replace") for content in dict.fromkeys(found) if content]
        return json.dumps({"path": access.write and kernels.list_key(name, access.write), "lists": texts})

    def count(self, asked: Mapping[str, str]) -> None:
        for name, counts in (("hits", self._job.counts.hits), ("misses", self._job.counts.misses)):
            if re.fullmatch("[0-9]{1,7}", number := asked.get(name, "")):
                counts[KERNELS.name] = int(number)

    async def _local(self, access: CacheAccess, key: str) -> bytes | None:
        with contextlib.suppress(Exception):  # a fault of the volume is a miss
            if self._tiers.local and (entry := await self._tiers.local.get(access, key)):
                return await asyncio.to_thread(read_start, entry, kernels.MAX_LIST_BYTES)
        return None

    async def _shared(self, access: CacheAccess, key: str) -> bytes | None:
        async def receive(size: int | None, chunks: Chunks, source: HitOrigin) -> bytes | None:
            return (
                None if size is None or size > kernels.MAX_LIST_BYTES else b"".join([chunk async for chunk in chunks])
            )

        with contextlib.suppress(Exception):  # the client has noted the fault for the job's log
            if self._tiers.remote:
                return await self._tiers.remote.get(key, receive)
        return None
