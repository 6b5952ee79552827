"""Admission control: limits the memory that each caller's requests take, and cancels abandoned lookups."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from warmforge.cache.backend import SMALL_BYTES
from warmforge.cache.http.body import SIZE_HEADER, content_length, upload_size
from warmforge.cache.http.rsgi import Application, Reply, Request
from warmforge.cache.http.shares import CALLER, FairShares
from warmforge.cache.http.sockets import ConnectionLimiter
from warmforge.tasks import start_task

HEALTH_PATH = "/healthz"
_TICK_SECONDS = 0.1
_MAX_LOOKUPS = 512
_UPLOAD_BYTES = 256 << 20
_BUFFER_BYTES = 128 << 10
_STREAMED_BYTES = 192 << 10  # of a large upload, buffered on its way to the disk
_UNPACKING_BYTES = 384 << 10  # a compressed frame, and its content
_MAX_WHOLE_BYTES = 32 << 20
_BUSY = "The cache is busy with this client's other requests. Send fewer at once.\n"


@dataclass(frozen=True)
class AdmissionRules:
    caller_of: Callable[[Request], str] = lambda _: "the job"  # empty without a valid token
    lookup_methods: tuple[str, ...] = ("GET", "HEAD")  # these change nothing, so they may be cancelled at any point
    lookup_seconds: float | None = None
    # Whether a large upload to this URL path is held in memory. Any other upload over SMALL_BYTES is streamed.
    is_read_whole: Callable[[str], bool] = lambda _: False
    wait_seconds: float = 20  # how long a request may wait for its caller's share of memory
    pause_seconds: float = 0  # how long a client may stop reading before its connection counts as stuck


class AdmissionControl:
    def __init__(self, application: Application, rules: AdmissionRules, sockets: ConnectionLimiter) -> None:
        self.refused = 0
        self._application = application
        self._rules = rules
        self._sockets = sockets
        self._lookups = FairShares(_MAX_LOOKUPS)
        self._uploads = FairShares(_UPLOAD_BYTES)  # separate from lookups, so slow uploads hold up no hit
        self._unwatched: dict[asyncio.Task[Any], Reply] = {}

    async def handle(self, request: Request, reply: Reply) -> None:
        task, method = asyncio.current_task(), request.method
        assert task is not None
        if method == "GET" and request.path == HEALTH_PATH:
            await self._application(request, reply)
            return
        client = request.client
        if caller := self._rules.caller_of(request):
            CALLER.set(caller)
            self._sockets.note(client, caller)
        is_upload = method == "PUT" or (not caller and (content_length(request) or upload_size(request)))
        shares, amount = (self._uploads, self._memory_for(request)) if is_upload else (self._lookups, 1)
        if is_lookup := method in self._rules.lookup_methods:
            self._unwatched[task] = reply
        try:
            unanswerable = client if is_lookup and method != "HEAD" and not self._sockets.may_answer(client) else None
            is_admitted = unanswerable is None and shares.try_take(caller, amount)
            if is_admitted or await self._wait(unanswerable, shares, amount, reply):
                try:
                    await self._application(request, reply)
                finally:
                    shares.give_back(caller, amount)
        except asyncio.CancelledError:
            reply.response_str(503, [], "The lookup took too long.\n")
        finally:
            self._unwatched.pop(task, None)

    async def watch_forever(self) -> None:
        """Starts watching each lookup that has lasted a whole tick. Watching costs more than a typical lookup."""
        earlier: set[asyncio.Task[Any]] = set()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for task in earlier.intersection(self._unwatched):
                self._watch(task, self._unwatched.pop(task))
            earlier = set(self._unwatched)

    async def _wait(self, client: str | None, shares: FairShares, amount: int, reply: Reply) -> bool:
        try:
            async with asyncio.timeout(self._rules.wait_seconds):
                if client:
                    await self._sockets.wait_to_answer(client)
                await shares.take(CALLER.get(), amount)
        except TimeoutError:
            self.refused += 1
            reply.response_str(503, [], _BUSY)
            return False
        return True

    def _watch(self, task: asyncio.Task[Any], reply: Reply) -> None:
        async def end_in_time() -> None:
            try:
                async with asyncio.timeout(self._rules.lookup_seconds):
                    await reply.client_disconnect()
            except TimeoutError:
                self.refused += 1
            task.cancel()

        watcher = start_task(end_in_time())
        task.add_done_callback(lambda _: watcher.cancel())

    def _memory_for(self, upload: Request) -> int:
        size = max(content_length(upload) or 0, upload_size(upload) or 0)
        buffers = _BUFFER_BYTES + (_UNPACKING_BYTES if SIZE_HEADER in upload.headers else 0)
        if size > SMALL_BYTES and not self._rules.is_read_whole(upload.path):
            return buffers + _STREAMED_BYTES
        return buffers + min(size, _MAX_WHOLE_BYTES)
