"""Answers the route /agent/git. Job code can call it too, so each answer follows from the job's access alone."""

import asyncio
import contextlib
import secrets
import shutil
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from warmforge.agent.downloads.folder import JobFolder
from warmforge.agent.git.offer import PackOffer
from warmforge.agent.git.remotes import ForkPolicy, canonical_url
from warmforge.agent.git.repository import LentRepository
from warmforge.agent.git.store import PackStore
from warmforge.agent.job_log import log_lines
from warmforge.agent.settings import AgentSettings
from warmforge.cache.client.tiered import TieredCache
from warmforge.clock import Clock
from warmforge.protocol.scopes import CacheAccess, filled_by_trusted_jobs
from warmforge.tasks import start_task

_WAIT_SECONDS = 120  # to restore one repository, and for all saving at the job's end; scripts/git waits longer
_MAX_LENT_BYTES = 6 << 30
_MAX_REPOSITORIES = 512
_MAX_WAITING_OFFERS = 256  # each holds files open
_MAX_PROBLEMS = 3
_RESTORES_AT_ONCE = 4

log = structlog.get_logger(__name__)


class GitCache:
    def __init__(self, settings: AgentSettings, tiers: TieredCache, clock: Clock) -> None:
        self._settings, self._tiers, self._clock = settings, tiers, clock
        self._folder = settings.tools_dir / "git-objects"
        self._lent: dict[tuple[str, str], asyncio.Task[LentRepository]] = {}
        self._lent_bytes = 0
        self._restoring = asyncio.Semaphore(_RESTORES_AT_ONCE)
        self._forks = ForkPolicy(settings.git_server)
        self._writes: set[asyncio.Task[None]] = set()
        self._writing = asyncio.Lock()  # keeps the offers in order, and bounds git's memory
        self._restored_bytes = self._saved_bytes = 0
        self._problems: list[str] = []

    async def answer(self, asked: dict[str, str], access: CacheAccess | None) -> str:
        verb, kind = asked.get("verb"), asked.get("kind", "")[:100]
        if not self._settings.git_server:
            return ""
        if verb == "finish":
            return await self._finish()
        if verb == "release":
            await self._release()
            return ""
        url = canonical_url(asked.get("url", ""), self._settings.git_server)
        if url is None or access is None or not access.read:
            return ""
        if (url, kind) not in self._lent:
            if verb != "borrow" or len(self._lent) >= _MAX_REPOSITORIES:
                return ""
            self._lent[url, kind] = start_task(self._lend(url, kind, access))
        repository = await asyncio.shield(self._lent[url, kind])
        if verb == "borrow":
            return f"{repository.wanted} {repository.folder or ''}"
        if verb == "failed" and repository.folder:
            self._note(f"the stored objects of {url} did not work, so it was fetched without them")
            repository.folder = None
            if _may_save(access):
                self._write_later(url, repository.forget)
        elif verb == "offer" and _may_save(access) and len(self._writes) < _MAX_WAITING_OFFERS:
            await self._accept(url, repository, asked.get("folder", ""))
        return ""

    async def _lend(self, url: str, kind: str, access: CacheAccess) -> LentRepository:
        repository = LentRepository(self._settings, self._clock, [], may_save=False)
        try:
            async with self._restoring, self._clock.timeout(_WAIT_SECONDS):
                await self._tiers.catch_up(access)
                if self._tiers.local or self._tiers.remote:
                    stores = [
                        PackStore(self._tiers, access, url, kind, is_open=is_open)
                        for is_open in await self._parts_to_read(url, access)
                    ]
                    repository = LentRepository(self._settings, self._clock, stores, may_save=_may_save(access))
                    await self._restore(repository, is_filtered=":" in kind)
        except Exception as error:
            repository.may_save = False
            self._note(f"{url} was not restored: {_cause(error)}")
        return repository

    async def _parts_to_read(self, url: str, access: CacheAccess) -> tuple[bool, ...]:
        """For each part of the cache, whether it is the one that forks may read."""
        if access.fork:
            return (True,)
        if not _may_save(access):
            return (True, False)
        return (await self._forks.is_open(url, access.repository),)

    async def _restore(self, repository: LentRepository, *, is_filtered: bool) -> None:
        for listed, store in await repository.find():
            free = shutil.disk_usage(self._settings.tools_dir).free
            if listed.size > min(_MAX_LENT_BYTES - self._lent_bytes, free // 4):  # the job makes a copy, and files
                raise OSError("the node's disk has too little room")
            self._lent_bytes += listed.size
            folder = self._folder / secrets.token_hex(8)
            if listed.packs and await repository.restore(listed, store, folder, is_filtered=is_filtered):
                self._restored_bytes += listed.size
                return
            self._lent_bytes -= listed.size

    async def _release(self) -> None:
        await asyncio.gather(*map(asyncio.shield, self._lent.values()))
        self._lent, self._lent_bytes = {}, 0
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)

    async def _accept(self, url: str, repository: LentRepository, folder: str) -> None:
        async def save(offer: PackOffer) -> None:
            with contextlib.closing(offer):
                self._saved_bytes += await repository.save(offer)

        try:
            offer = await asyncio.to_thread(PackOffer, JobFolder(self._settings.runner_dir), folder)
        except OSError as error:
            self._note(f"{url} was not saved: {_cause(error)}")
        else:
            self._write_later(url, partial(save, offer))

    def _write_later(self, url: str, work: Callable[[], Awaitable[None]]) -> None:
        """The job goes on meanwhile."""

        async def write() -> None:
            async with self._writing:
                try:
                    await work()
                except Exception as error:
                    log.warning("git's objects were not saved", url=url, error=repr(error))
                    self._note(f"{url} was not saved: {_cause(error)}")

        task = start_task(write())
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)

    async def _finish(self) -> str:
        if self._writes and (await asyncio.wait(self._writes, timeout=_WAIT_SECONDS))[1]:
            self._note("the time to save ran out")
        if not (self._restored_bytes or self._saved_bytes or self._problems):
            return ""
        totals = f"restored {self._restored_bytes / (1 << 20):.1f} MiB, saved {self._saved_bytes / (1 << 20):.1f} MiB"
        return log_lines(*(f"Git: {each}." for each in (*self._problems, totals)))

    def _note(self, problem: str) -> None:
        if len(self._problems) < _MAX_PROBLEMS:
            self._problems.append(problem)


def _may_save(access: CacheAccess) -> bool:
    return not access.fork and access.write is not None and filled_by_trusted_jobs(access.write)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).rstrip(".") or "the time ran out"
