"""Empties a namespace's pools before the operator is uninstalled, in bounded time."""

from collections.abc import Callable

from warmforge.api import names
from warmforge.api.values import Json, timestamp
from warmforge.clock import Clock
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster

UNINSTALL_SECONDS = 60  # for Helm to remove the operator; then the drain expires, so a reinstall can use the pools
POLL = 1.0


async def drain(cluster: Cluster, timeout: float, say: Callable[[str], None], clock: Clock) -> None:  # noqa: ASYNC109
    deadline = clock.monotonic() + timeout
    await _mark_pools(cluster, clock() + timeout + UNINSTALL_SECONDS)
    waiting_for = None
    while True:
        # The operator removes its finalizer once a pool's pods and runners are gone and its records are complete.
        held = [
            pool
            for pool in await cluster.items(kinds.POOLS)
            if names.FINALIZER in pool["metadata"].get("finalizers", [])
        ]
        pods = await cluster.items(kinds.PODS, names.POOL)
        if not (held or pods) or clock.monotonic() > deadline:
            break
        if len(pods) != waiting_for:
            waiting_for = len(pods)
            say(f"Waiting for {waiting_for} runner pods.")
        await clock.sleep(POLL)
    for pod in pods:
        say(await _delete_or_orphan(cluster, pod))
    await _mark_pools(cluster, clock() + UNINSTALL_SECONDS, release=True)
    say(f"Stopped waiting after {timeout:.0f} s." if pods else "No runner pod is left.")


async def _mark_pools(cluster: Cluster, until: float, *, release: bool = False) -> None:
    for pool in await cluster.items(kinds.POOLS):
        metadata: Json = {"annotations": {names.DRAIN_UNTIL: timestamp(until)}}
        if release:
            metadata["finalizers"] = [
                name for name in pool["metadata"].get("finalizers", []) if name != names.FINALIZER
            ]
        await cluster.patch(kinds.POOLS, pool["metadata"]["name"], {"metadata": metadata})


async def _delete_or_orphan(cluster: Cluster, pod: Json) -> str:
    name, state = pod["metadata"]["name"], pod["metadata"]["labels"].get(names.STATE)
    if state == "starting":
        await cluster.delete(kinds.PODS, name)
        return f"Deleted pod {name}, which had not registered."
    # A pod with no owner outlives its pool, so a build in progress can finish.
    await cluster.patch(kinds.PODS, name, {"metadata": {"ownerReferences": None}})
    return f"Left pod {name} ({state}). Once it has ended: kubectl -n {cluster.namespace} delete pod {name}"
