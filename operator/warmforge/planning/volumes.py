"""Which cache volume a new pod gets, and which volumes go. A volume is in use exactly while a pod names it."""

from collections.abc import Collection, Iterator, Sequence

from warmforge.api.pool import CacheVolume
from warmforge.api.reasons import Cause, Reason
from warmforge.model import Runner, Volume
from warmforge.planning.actions import DeleteVolume
from warmforge.planning.history import History

EXPIRY = 7 * 86400


def _warmth(volume: Volume) -> tuple[int, bool, float, str]:
    # Volumes within a factor of two in content are alike, and then the one used last has the newest entries.
    return volume.stored_bytes.bit_length(), volume.bound, volume.last_used, volume.name


class FreeVolumes:
    """A pool's volumes during one round of planning."""

    def __init__(
        self,
        settings: CacheVolume,
        volumes: Sequence[Volume],
        runners: Sequence[Runner],
        history: History,
        now: float,
        last_resort: Collection[str] = (),
    ) -> None:
        """The volumes in `last_resort` are used only when there is no other, and no room for a new one."""
        in_use = {runner.volume for runner in runners}
        kept = [volume for volume in volumes if not volume.deleted]
        self._now = now
        self._history = history
        self._last_resort = last_resort
        free = (volume for volume in kept if volume.name not in in_use)
        self._free = sorted(free, key=lambda volume: (volume.name not in last_resort, _warmth(volume)))
        self._room = (settings.max_count if settings.enabled else 0) - len(kept)
        self._open = settings.enabled and history.volumes_paused_until <= now

    def discard(self) -> Iterator[DeleteVolume]:
        for volume in list(self._free):
            if self._room < 0:
                why = "the pool has more than cache.volume allows"
            elif self._now - volume.last_used > EXPIRY:
                why = "no pod has used it for a week"
            elif not volume.bound and self._suspect(volume):
                why = "it was never provisioned"
            else:
                continue
            self._free.remove(volume)
            self._room += 1
            yield DeleteVolume(volume, Cause(Reason.VOLUME_REMOVED, f"Deleted the cache volume {volume.name}: {why}."))

    def take_warmest(self) -> Volume | None:
        for index in reversed(range(len(self._free) if self._open else 0)):
            if self._free[index].name in self._last_resort and self._room > 0:
                break
            if not self._suspect(self._free[index]):
                return self._free.pop(index)
        return None

    def take_new(self) -> bool:
        granted = self._open and self._room > 0
        self._room -= granted
        return granted

    def _suspect(self, volume: Volume) -> bool:
        return self._history.suspect_until.get(volume.name, 0) > self._now
