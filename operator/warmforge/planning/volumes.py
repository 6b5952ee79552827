"""Which cache volume a new pod gets, and which volumes are deleted. A volume is in use while a pod names it."""

from collections.abc import Collection, Iterator, Sequence

from warmforge.api.pool import CacheVolume
from warmforge.api.reasons import Cause, Reason
from warmforge.model import Runner, Volume
from warmforge.planning.actions import DeleteVolume
from warmforge.planning.history import History

EXPIRY = 7 * 86400


def _warmth(volume: Volume) -> tuple[int, bool, float, str]:
    # Volumes that hold about as much, within a factor of two, rank equal. Then the most recently used one wins.
    return volume.stored_bytes.bit_length(), volume.bound, volume.last_used, volume.name


class FreeVolumes:
    """A pool's volumes that no pod uses, during one round of planning. Each can be taken or discarded once."""

    def __init__(
        self,
        settings: CacheVolume,
        volumes: Sequence[Volume],
        runners: Sequence[Runner],
        history: History,
        now: float,
        last_resort: Collection[str] = (),
    ) -> None:
        """A volume in `last_resort` is used only if no other is free, and `maxCount` allows no new volume."""
        in_use = {runner.volume for runner in runners}
        kept = [volume for volume in volumes if not volume.deleted]
        planned = {runner.volume for runner in runners if runner.volume and not runner.exists}
        planned -= {volume.name for volume in volumes}
        self._now = now
        self._history = history
        self._last_resort = last_resort
        free = (volume for volume in kept if volume.name not in in_use)
        self._free = sorted(free, key=lambda volume: (volume.name not in last_resort, _warmth(volume)))
        self._may_create = (settings.max_count if settings.enabled else 0) - len(kept) - len(planned)
        self._in_service = settings.enabled and history.volumes_paused_until <= now

    def discard(self) -> Iterator[DeleteVolume]:
        for volume in list(self._free):
            if self._may_create < 0:
                why = "the pool has more than cache.volume allows"
            elif self._now - volume.last_used > EXPIRY:
                why = "no pod has used it for a week"
            elif not volume.bound and self._suspect(volume):
                why = "it was never provisioned"
            else:
                continue
            self._free.remove(volume)
            self._may_create += 1
            yield DeleteVolume(volume, Cause(Reason.VOLUME_REMOVED, f"Deleted the cache volume {volume.name}: {why}."))

    def take_warmest(self) -> Volume | None:
        for index in reversed(range(len(self._free) if self._in_service else 0)):
            if self._free[index].name in self._last_resort and self._may_create > 0:
                break
            if not self._suspect(self._free[index]):
                return self._free.pop(index)
        return None

    def take_new(self) -> bool:
        granted = self._in_service and self._may_create > 0
        self._may_create -= granted
        return granted

    def _suspect(self, volume: Volume) -> bool:
        return self._history.suspect_until.get(volume.name, 0) > self._now
