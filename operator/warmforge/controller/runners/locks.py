"""One lock per pod."""

import asyncio
from weakref import WeakValueDictionary


class PodLocks:
    """Every transition holds its pod's lock, so that a pod cannot, for example, register while it is being removed."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, pod_name: str) -> asyncio.Lock:
        return self._locks.setdefault(pod_name, asyncio.Lock())
