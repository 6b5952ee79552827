"""Finds out whether the cluster enforces the chart's NetworkPolicy, by trying a port of the operator that it forbids.

A failed attempt counts only while the operator's allowed port answers, since an operator that is away proves nothing.
"""

import asyncio
import contextlib
import socket
import time
from urllib.parse import urlsplit

import structlog

from warmforge.agent.settings import AgentSettings

_CONNECT_SECONDS = 1.5  # time for one lost packet to be sent again
_BLOCKED_ATTEMPTS = 2
_RETRY_SECONDS = 0.5
_AGAIN_SECONDS = {True: 3, False: 60}  # by the last finding; a policy may come late, or be removed

log = structlog.get_logger(__name__)


class NetworkCheck:
    def __init__(self, settings: AgentSettings) -> None:
        url = urlsplit(settings.operator_url)
        self._host, self._allowed_port = url.hostname or "", url.port or 443
        self._forbidden_port, self._patience = settings.forbidden_port, settings.policy_wait_seconds
        self.is_open: bool | None = None  # None while it is not known
        self.known = asyncio.Event()
        self.changed = asyncio.Event()  # its reader clears it

    async def watch(self, job_started: asyncio.Event) -> None:
        """Until there is a finding, and a job that it holds for."""
        while self._forbidden_port:
            self._note(is_open := await self._examine(self._forbidden_port))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(job_started.wait(), _AGAIN_SECONDS[is_open])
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
                connected_since = connected_since or time.monotonic()
                if self.is_open or time.monotonic() - connected_since >= self._patience:
                    return True
                self._note(None)
            await asyncio.sleep(_RETRY_SECONDS)

    def _attempt(self, port: int) -> bool | None:
        if not self._connects(self._allowed_port):
            return None
        return self._connects(port) or (False if self._connects(self._allowed_port) else None)

    def _connects(self, port: int) -> bool:
        try:
            with socket.create_connection((self._host, port), _CONNECT_SECONDS) as connection:
                self._host = connection.getpeername()[0]  # so that no failed look-up passes for a blocked port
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
