"""Remembers which nodes and volumes an untrusted privileged job may control. Nothing built there leaves its pool.

A privileged pod exposes its node if it may be given an untrusted job, or if it is exposed itself. A node exposes the
volume of every pod that is bound to it. An entry in the list is stored before the job that causes it can start.
"""

import asyncio
import math
from collections.abc import Callable
from functools import partial

import structlog

from warmforge.api import names
from warmforge.api.reasons import Cause, Reason
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.controller.background import Background
from warmforge.controller.runners import exposure_list, node_labels
from warmforge.controller.runners.exposure_list import NODE, VOLUME, ExposureEntry, ExposureList, key
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import ClusterStore
from warmforge.model import State
from warmforge.protocol.scopes import pool_scope

READ_INTERVAL = 5  # an admin may have cleared an entry
PRUNE_INTERVAL = 60
_NAMES_SHOWN = 5
RUNS_UNTRUSTED = "its pool also runs untrusted jobs, in privileged pods"

log = structlog.get_logger(__name__)


class Exposure:
    def __init__(
        self, cluster: Cluster, store: ClusterStore, background: Background, clock: Callable[[], float]
    ) -> None:
        self._cluster, self._store, self._background, self._clock = cluster, store, background, clock
        self._entries: ExposureList = {}
        self._changing = asyncio.Lock()
        self._pruned_at = -math.inf
        self._labelled: dict[str, str] | None = None  # the nodes whose labels were last checked

    async def load(self) -> None:
        stored = await exposure_list.read(self._cluster)
        self._entries = await exposure_list.reconstruct(self._cluster, self._store) if stored is None else stored
        try:
            if stored is None:
                await exposure_list.create(self._cluster, self._entries)
        except ClusterError as error:  # only privileged pods need the ConfigMap, so the operator still starts
            log.warning(f"cannot create ConfigMap {names.EXPOSED}", error=str(error))

    def nodes(self) -> list[str]:
        return list(self._node_uids())

    def has_volume(self, name: str | None) -> bool:
        return name is not None and key(VOLUME, name) in self._entries

    def reason(self, pod: RunnerPod) -> str | None:
        """Why an untrusted job may control this pod, or None. Uses only the pod's spec, which a node cannot edit."""
        runner = pod.runner
        if pod.privileged and not pod.traits.trusted_only:
            return RUNS_UNTRUSTED
        if self._has_node(runner.node):
            return f"an untrusted privileged job may have had its node, {runner.node}"
        if self.has_volume(runner.volume):
            return f"an untrusted privileged job may have had its volume, {runner.volume}"
        return None

    async def admit(self, pod: RunnerPod, *, untrusted: bool = False) -> str | None:
        """Call before the pod gets a job. Stores what the job would expose. Returns why the pod is exposed, or None."""
        takes_node = pod.privileged and untrusted
        if takes_node or self.reason(pod):
            await self._record(pod, has_job=True, takes_node=takes_node)
        return RUNS_UNTRUSTED if takes_node else self.reason(pod)

    async def catch_up(self, pod: RunnerPod) -> None:
        """Stores what `admit` missed: the pod never registered, its node was exposed later, or an entry was cleared."""
        if self._lacks_entries(pod):
            await self._record(pod, has_job=pod.runner.state is not State.STARTING)

    def start_due_work(self) -> None:
        now = self._clock()
        for pod in self._store.pods:
            if self._lacks_entries(pod):
                self._background.start(
                    "exposure", pod.runner.name, partial(self.catch_up, pod), log_fields=pod.log_fields
                )
        self._background.start("exposure-list", "read", self._refresh, min_interval=READ_INTERVAL)
        if self._entries and abs(now - self._pruned_at) >= PRUNE_INTERVAL:
            self._pruned_at = now
            self._background.start("exposure-list", "prune", self._prune)

    def describe(self, pool: PoolObject) -> Cause:
        name, scope = pool.owner.name, pool_scope(pool.owner.name)
        if pool.spec and pool.spec.exposes_nodes:
            return Cause(
                Reason.RUNS_UNTRUSTED_JOBS,
                f"Its pods are privileged and run untrusted jobs, so its trusted jobs write only {scope}. "
                "A pool with trust.refuseUntrusted writes the trusted cache.",
            )
        ours = sorted(entry_key for entry_key, entry in self._entries.items() if entry and name in entry.pools)
        if not ours:
            return Cause(Reason.NOT_EXPOSED, "No untrusted privileged job has had a node or a volume that it used.")
        shown = ", ".join(ours[:_NAMES_SHOWN]) + (" and more" if len(ours) > _NAMES_SHOWN else "")
        return Cause(
            Reason.MACHINES_EXPOSED,
            f"Trusted jobs write only {scope} on nodes and volumes that an untrusted privileged job may have had: "
            f"{shown}. Replace them, or remove their keys from ConfigMap {names.EXPOSED}.",
        )

    def _node_uids(self) -> dict[str, str]:
        nodes = ((entry_key, entry) for entry_key, entry in self._entries.items() if entry_key.startswith(NODE))
        return dict(
            (entry.name, entry.uid) if entry else (entry_key.removeprefix(NODE), "") for entry_key, entry in nodes
        )

    def _has_node(self, name: str | None) -> bool:
        return name is not None and key(NODE, name) in self._entries

    def _exposed_by(self, pod: RunnerPod, *, has_job: bool, takes_node: bool = False) -> dict[str, str]:
        """The node and the volume that this pod exposes: each one's name, by its key in the list."""
        node, volume = pod.runner.node, pod.runner.volume
        if node is None:
            return {}
        if has_job and pod.privileged and (self.reason(pod) or pod.stays_in_pool or pod.hook_failed):
            takes_node = True
        if not takes_node and not self._has_node(node):
            return {}
        return {key(NODE, node): node} | ({key(VOLUME, volume): volume} if volume else {})

    def _lacks_entries(self, pod: RunnerPod) -> bool:
        exposed = self._exposed_by(pod, has_job=pod.runner.state is not State.STARTING)
        return any(
            entry_key not in self._entries
            or ((entry := self._entries[entry_key]) is not None and pod.runner.pool not in entry.pools)
            for entry_key in exposed
        )

    async def _record(self, pod: RunnerPod, *, has_job: bool, takes_node: bool = False) -> None:
        name = pod.runner.node
        if name is None:
            return
        async with self._changing:
            await self._read()
            node, known = await exposure_list.find_node(self._cluster, name), self._entries.get(key(NODE, name))
            uid = node["uid"] if node else ""
            if known and known.uid and uid not in ("", known.uid):
                await self._write({}, [key(NODE, name)])
            added: ExposureList = {}
            for entry_key, what in self._exposed_by(pod, has_job=has_job, takes_node=takes_node).items():
                entry = self._entries.get(
                    entry_key, ExposureEntry(name=what, uid=uid if entry_key.startswith(NODE) else "")
                )
                if entry and pod.runner.pool not in entry.pools:
                    added[entry_key] = entry.model_copy(update={"pools": sorted([*entry.pools, pod.runner.pool])})
            await self._write(added, [])
            if node and self._has_node(name):
                await node_labels.add(self._cluster, node)

    async def _refresh(self) -> None:
        async with self._changing:
            await self._read()
            if self._labelled != (exposed := self._node_uids()):
                await node_labels.reconcile(self._cluster, exposed)
                self._labelled = exposed

    async def _read(self) -> None:
        if (stored := await exposure_list.read(self._cluster)) is None:
            await exposure_list.create(self._cluster, self._entries)  # so deleting the ConfigMap clears no entry
        else:
            self._entries = stored

    async def _write(self, added: ExposureList, removed: list[str]) -> None:
        if added or removed:
            changed = {
                entry_key: entry for entry_key, entry in self._entries.items() if entry_key not in removed
            } | added
            if not await exposure_list.change(self._cluster, added, removed):
                await exposure_list.create(self._cluster, changed)
            self._entries, self._labelled = changed, None

    async def _prune(self) -> None:
        """Forgets deleted or replaced nodes and volumes. A node cannot delete its Node, so it cannot clear itself."""
        for name in self.nodes():
            async with self._changing:
                if any(pod.runner.node == name for pod in self._store.pods):
                    continue
                node, entry = await exposure_list.find_node(self._cluster, name), self._entries.get(key(NODE, name))
                if node is None or (entry and entry.uid not in ("", node["uid"])):
                    await self._write({}, [key(NODE, name)])
        async with self._changing:
            named = [volume.name for volume in self._store.volumes] + [pod.runner.volume for pod in self._store.pods]
            kept = {key(VOLUME, name) for name in named if name}
            await self._write(
                {}, [entry_key for entry_key in self._entries if entry_key.startswith(VOLUME) and entry_key not in kept]
            )
            self._labelled = None  # somebody may have removed a label by hand
