"""The agent's loopback port. Job code can call all of it, so nothing here answers twice with a secret or a right."""

import asyncio
import time
from collections import Counter
from collections.abc import Coroutine
from typing import Any

from warmforge.agent.bazel_notes import BazelNotes
from warmforge.agent.client import OperatorRefused
from warmforge.agent.downloads.transfers import DownloadTransfers
from warmforge.agent.hold import wait_out_hold
from warmforge.agent.job import PodJob
from warmforge.agent.job_log import closing_sentence, log_lines
from warmforge.agent.script_messages import MAX_REPORT_BYTES, parse_bazel_note, parse_registration, read_report
from warmforge.agent.settings import AgentSettings
from warmforge.agent.shared_cache import SharedCacheLink
from warmforge.agent.uncached import explain_uncached
from warmforge.agent.volume import MountedVolume
from warmforge.cache.client.builds import BuildRoutes
from warmforge.cache.http.body import BadBody, Body, content_length
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.cache.tools.routes import ToolRoutes
from warmforge.protocol.messages import JobReport, RegisterRequest
from warmforge.tasks import start_task

_BAZEL_NOTE = "/agent/bazel"
# How many calls of each may be under way. Our scripts make one at a time, and a note for each Bazel build that starts.
_MOST_CALLS = {
    _BAZEL_NOTE: 64,
    "/agent/register": 4,
    "/agent/job-started": 4,
    "/agent/job-completed": 4,
    "/agent/hold": 4,
    "/agent/restore-directories": 4,
    "/agent/save-directories": 4,
}
_RECEIVE_SECONDS = 10


class AgentRoutes:
    def __init__(
        self,
        settings: AgentSettings,
        job: PodJob,
        volume: MountedVolume,
        shared: SharedCacheLink,
        wire: ToolRoutes,
        downloads: DownloadTransfers,
    ) -> None:
        self._downloads = downloads
        self._settings = settings
        self._shared = shared
        self._job = job
        self._volume = volume
        self._wire = wire
        self._cache = BuildRoutes(
            wire, assume_image=False
        )  # a URL that was written by hand says nothing about the tools
        self._bazel = BazelNotes()
        self._calls: Counter[str] = Counter()

    async def handle_container(self, request: Request, reply: Reply) -> None:
        """The routes that a job's containers reach too."""
        if request.method == "POST" and request.path == _BAZEL_NOTE:
            await self._control(request, reply)
        else:
            await self._cache.handle(request, reply, request.path[1:], self._job.access)

    async def handle(self, request: Request, reply: Reply) -> None:
        if request.method == "POST":
            await self._control(request, reply)
        else:
            await self.handle_container(request, reply)

    async def _control(self, request: Request, reply: Reply) -> None:
        path = request.path
        if path not in _MOST_CALLS:
            status, text = 404, ""
        elif self._calls[path] >= _MOST_CALLS[path]:
            status, text = 429, "Earlier calls of this route are still under way.\n"
        else:
            self._calls[path] += 1
            try:
                status, text = await self._answer(request, reply)
            finally:
                self._calls[path] -= 1
        reply.response_str(status, [("content-type", "text/plain; charset=utf-8")], text)

    async def _answer(self, request: Request, reply: Reply) -> tuple[int, str]:
        match request.path:
            case "/agent/register":
                status, text = await self._register(parse_registration(await _receive(request, reply)))
            case "/agent/job-started":
                await self._job.accept_report(lambda: self._receive_report(request, reply))
                status, text = await _while_connected(reply, self._opening_lines())
            case "/agent/job-completed":
                status, text = 200, await self._closing_lines()
            case "/agent/hold":
                status, text = await _while_connected(reply, self._hold())
            case "/agent/restore-directories":
                status, text = 200, await self._downloads.restore(self._job.access)
            case "/agent/save-directories":
                status, text = 200, await self._downloads.save(self._job.access)
            case _:
                self._bazel.add(*parse_bazel_note(await _receive(request, reply)))
                status, text = 200, ""
        return status, text

    async def _hold(self) -> tuple[int, str]:
        await wait_out_hold(self._job)
        return 200, ""

    async def _register(self, request: RegisterRequest) -> tuple[int, str]:
        try:
            return 200, await self._job.register(request)
        except OperatorRefused as refusal:
            return 410, str(refusal)

    async def _receive_report(self, request: Request, reply: Reply) -> JobReport:
        return await asyncio.to_thread(read_report, await _receive(request, reply), self._settings.runner_dir)

    async def _opening_lines(self) -> tuple[int, str]:
        """Without a verdict the hook asks again, and the last answer tells it what to do at its own deadline."""
        try:
            await asyncio.wait_for(self._job.decided.wait(), self._settings.hook_wait_seconds / 2)
        except TimeoutError:
            return 503, "wait" if self._job.needs_verdict else "may-start"
        assert self._job.verdict is not None
        sentences = list(filter(None, (self._job.verdict.machine, self._job.verdict.explanation)))
        if self._job.verdict.refused:
            return 403, log_lines(*sentences)
        if notice := await self._volume.notice(self._shared.is_linked):
            sentences.append(notice)
        return 200, log_lines(*sentences)

    async def _closing_lines(self) -> str:
        seconds = self._job.seconds_running()
        uncached, _ = await asyncio.gather(self._uncached(seconds), self._shared.flush(self._settings.flush_seconds))
        sentences = [*self._shared.sentences(), *self._bazel.sentences]
        access = self._job.access
        if access and access.toolchain and self._shared.is_linked and "bazel" in self._job.counts.tools():
            sentences.append(f"Bazel's results are kept for the image digest sha256:{access.toolchain}.")
        if uncached:
            sentences.append(uncached)
        if (faults := self._wire.faults).count:
            sentences.insert(0, f"Cache requests that failed: {faults.count}. The last cause: {faults.latest}.")
        return log_lines(*sentences, closing_sentence(self._job.tool_counts(), seconds))

    async def _uncached(self, seconds_running: float | None) -> str | None:
        if seconds_running is None or self._job.access is None or self._bazel.sentences:
            return None
        work, began = self._settings.runner_dir / "_work", time.time() - seconds_running
        tools, caches_compiles = self._job.counts.tools(), self._settings.compiler_cache != "none"
        return await asyncio.to_thread(explain_uncached, work, began, tools, caches_compiles=caches_compiles)


async def _while_connected(reply: Reply, work: Coroutine[Any, Any, tuple[int, str]]) -> tuple[int, str]:
    async def hang_up() -> None:
        await reply.client_disconnect()

    working, hanging_up = start_task(work), start_task(hang_up())
    try:
        await asyncio.wait([working, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else (503, "")
    finally:
        working.cancel()
        hanging_up.cancel()


async def _receive(request: Request, reply: Reply) -> bytes:
    """Empty unless all of it came in time."""
    size = content_length(request)
    if size is None or size > MAX_REPORT_BYTES:
        return b""
    try:
        async with asyncio.timeout(_RECEIVE_SECONDS):
            return await Body(aiter(reply), size).read()
    except (BadBody, TimeoutError):
        return b""
