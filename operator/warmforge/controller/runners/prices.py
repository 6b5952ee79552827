"""Passes an edited `pricePerHour` on to the pods that have no job. A running job keeps the price that it began with."""

from functools import partial

from warmforge.controller.background import Background
from warmforge.controller.runners.lifecycle import Lifecycle
from warmforge.controller.state.store import ClusterStore


class Repricing:
    def __init__(self, store: ClusterStore, lifecycle: Lifecycle, background: Background) -> None:
        self._pools, self._pods, self._lifecycle, self._background = store.pools, store.pods, lifecycle, background

    def start_due_work(self) -> None:
        for pod in self._pods:
            if pod.runner.placement and self._lifecycle.repriced(pod, self._pools.get(pod.runner.pool)):
                name = pod.runner.name
                self._background.start("price", name, partial(self._reprice, name), log_fields=pod.log_fields)

    async def _reprice(self, name: str) -> None:
        pod = self._pods.get(name)
        if pod and (patch := self._lifecycle.repriced(pod, self._pools.get(pod.runner.pool))):
            await self._pods.patch(name, patch)
