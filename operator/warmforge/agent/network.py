"""Finds out whether the cluster enforces the chart's NetworkPolicy, by trying an operator port that the policy forbids.

A failed connection counts as blocked only while the operator's allowed port answers. Otherwise the operator may just be
down, which proves nothing.
"""

import asyncio
import contextlib
import socket
from urllib.parse import urlsplit

import structlog

from warmforge.agent.settings import AgentSettings
from warmforge.clock import Clock

_CONNECT_SECONDS = 1.5  # time for one lost packet to be sent again
_BLOCKED_ATTEMPTS = 2
_RETRY_SECONDS = 0.5
_AGAIN_SECONDS = {True: 3, False: 60}  # by `is_open`; a policy may be applied late, or be removed

log = structlog.get_logger(__name__)


class NetworkCheck:
    def __init__(self, settings: AgentSettings, clock: Clock) -> None:
        self._clock = clock
        url = urlsplit(settings.operator_url)
        self._host, self._allowed_port = url.hostname or "", url.port or 443
        self._forbidden_port, self._patience = settings.forbidden_port, settings.policy_wait_seconds
        self.is_open: bool | None = None  # whether the forbidden port connects; None while unknown
        self.known = asyncio.Event()
        self.changed = asyncio.Event()  # the heartbeat clears this when it sends the finding

    async def watch(self, job_started: asyncio.Event) -> None:
        """Repeats the check until the job has started and there is a finding."""
        while self._forbidden_port:
            self._note(is_open := await self._examine(self._forbidden_port))
            with contextlib.suppress(TimeoutError):
                async with self._clock.timeout(_AGAIN_SECONDS[is_open]):
                    await job_started.wait()
                return

    async def _examine(self, port: int) -> bool:
        blocked, connected_since = 0, None
        while True:
            connects = await asyncio.to_thread(self._attempt, port)
            blocked = blocked + 1 if connects is False else 0
            if blocked == _BLOCKED_ATTEMPTS:
                return False
            if connects:
                # Some network plugins apply a policy only after the pod has started.
                connected_since = self._clock.monotonic() if connected_since is None else connected_since
                if self.is_open or self._clock.monotonic() - connected_since >= self._patience:
                    return True
                self._note(None)
            await self._clock.sleep(_RETRY_SECONDS)

    def _attempt(self, port: int) -> bool | None:
        """Whether the port connects. None if the operator is unreachable altogether."""
        if not self._connects(self._allowed_port):
            return None
        return self._connects(port) or (False if self._connects(self._allowed_port) else None)

    def _connects(self, port: int) -> bool:
        try:
            with socket.create_connection((self._host, port), _CONNECT_SECONDS) as connection:
                self._host = connection.getpeername()[0]  # keeps a DNS failure from looking like a block
        except OSError:
            return False
        return True

    def _note(self, is_open: bool | None) -> None:
        if is_open is self.is_open:
            return
        self.is_open = is_open
        if is_open is None:
            self.known.clear()
        else:
            log.info("the network policy is ignored" if is_open else "the network policy is enforced")
            self.known.set()
            self.changed.set()
