"""Deletes cache volumes, and notes on each its last use. Both happen in the background."""

from dataclasses import replace
from functools import partial

from warmforge.api import names
from warmforge.api.values import Json, precise_timestamp
from warmforge.cluster.client import ClusterError
from warmforge.controller.background import Background
from warmforge.controller.state.store import ClusterStore
from warmforge.controller.status.events import Events
from warmforge.model import Volume
from warmforge.planning.actions import DeleteVolume

_NOTING = "volume-use"


class VolumeUpkeep:
    def __init__(self, store: ClusterStore, background: Background, events: Events) -> None:
        self._volumes, self._pools, self._background, self._events = store.volumes, store.pools, background, events
        self._deleting: dict[str, DeleteVolume] = {}
        self._unsaved_uses: dict[str, Json] = {}  # annotations, by volume

    def as_planned(self, volume: Volume) -> Volume:
        """A volume counts as deleted from the decision on, so that no new pod gets it."""
        return replace(volume, deleted=True) if volume.name in self._deleting else volume

    def delete(self, action: DeleteVolume) -> None:
        self._deleting[action.volume.name] = action

    def note_use(self, name: str, stored_bytes: int, now: float) -> None:
        self._unsaved_uses[name] = {names.STORED_BYTES: str(stored_bytes), names.LAST_USED: precise_timestamp(now)}
        self._background.start(_NOTING, name, partial(self._save_use, name))

    async def wait_for_note(self, name: str | None, seconds: float) -> None:
        await self._background.wait(_NOTING, name, seconds)

    def start_due_work(self) -> None:
        for name in self._unsaved_uses:
            self._background.start(_NOTING, name, partial(self._save_use, name))
        for name, action in self._deleting.items():
            fields = {"pool": action.volume.pool, "volume": name}
            self._background.start("delete-volume", name, partial(self._delete, action), log_fields=fields)

    async def _save_use(self, name: str) -> None:
        while annotations := self._unsaved_uses.get(name):
            if self._volumes.get(name):
                await self._volumes.patch(name, {"metadata": {"annotations": annotations}})
            if self._unsaved_uses[name] is annotations:
                del self._unsaved_uses[name]

    async def _delete(self, action: DeleteVolume) -> None:
        volume = action.volume
        try:
            await self._volumes.delete(volume.name)
        except ClusterError as error:
            if not error.may_have_succeeded:
                del self._deleting[volume.name]
            raise
        del self._deleting[volume.name]
        if pool := self._pools.get(volume.pool):
            self._events.emit(pool.owner.reference(), action.cause)
