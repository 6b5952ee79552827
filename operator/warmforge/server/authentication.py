"""Finds out which pod an agent runs in, from its pod-bound service-account token."""

import asyncio
import hashlib
import math
from dataclasses import dataclass
from weakref import WeakValueDictionary

from cachetools import TTLCache

from warmforge.clock import Clock
from warmforge.cluster.client import Cluster
from warmforge.cluster.kinds import TOKEN_REVIEWS
from warmforge.protocol.pod import TOKEN_AUDIENCE

REVIEW_LIFE = 60.0
# Any job can send made-up tokens, and each costs a call to the API server.
REVIEWS_AT_ONCE, REVIEWS_PER_ADDRESS = 16, 2


@dataclass(frozen=True, slots=True)
class PodIdentity:
    name: str
    uid: str


class PodAuthenticator:
    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self._cluster = cluster
        self._reviewed: TTLCache[bytes, PodIdentity] = TTLCache(math.inf, REVIEW_LIFE, clock.monotonic)
        self._slots = asyncio.Semaphore(REVIEWS_AT_ONCE)
        self._slots_by_address: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def identify(self, token: str, address: str) -> PodIdentity | None:
        key = hashlib.sha256(token.encode(errors="replace")).digest()
        if known := self._reviewed.get(key):
            return known
        if not token or not token.isascii():
            return None
        async with self._slots_by_address.setdefault(address, asyncio.Semaphore(REVIEWS_PER_ADDRESS)), self._slots:
            identity = await self._review(token)
        if identity:
            self._reviewed[key] = identity
        return identity

    async def _review(self, token: str) -> PodIdentity | None:
        review = await self._cluster.create(TOKEN_REVIEWS, {"spec": {"token": token, "audiences": [TOKEN_AUDIENCE]}})
        status = review["status"]
        user = status.get("user", {})
        name, uid = (user.get("extra", {}).get(f"authentication.kubernetes.io/pod-{key}") for key in ("name", "uid"))
        ours = user.get("username", "").startswith(f"system:serviceaccount:{self._cluster.namespace}:")
        if status.get("authenticated") and TOKEN_AUDIENCE in status.get("audiences", []) and ours and name and uid:
            return PodIdentity(name[0], uid[0])
        return None
