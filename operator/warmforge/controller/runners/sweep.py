"""Removes registrations that our pods left behind, and nobody else's."""

from functools import partial

import structlog

from warmforge.controller.context import Context
from warmforge.github.models import RegisteredRunner
from warmforge.queue.connection import GitHubConnection

log = structlog.get_logger(__name__)


class Sweeper:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._swept: dict[GitHubConnection, float | None] = {}

    def tend(self) -> None:
        swept, self._swept = self._swept, {source: source.listed_at for source in self._context.sources}
        for source, listed_at in self._swept.items():
            if listed_at != swept.get(source):
                self._sweep(source)

    def _sweep(self, source: GitHubConnection) -> None:
        store = self._context.store
        owners = [pool.owner for pool in store.pools]
        # A pod is in the store before it can register, so a listed runner without one has lost it for good.
        for registration in source.registrations.values():
            if store.pods.get(registration.name) is None and any(o.owns_runner(registration.name) for o in owners):
                self._context.background.start("sweep", registration.name, partial(self._remove, source, registration))

    async def _remove(self, source: GitHubConnection, registration: RegisteredRunner) -> None:
        if await source.client.deregister(registration.id):
            log.info("removed a registration that had no pod", runner=registration.name)
