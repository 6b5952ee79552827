"""Issues the expiring grants with which agents reach the shared cache."""

import hmac
import json
import secrets
from collections.abc import Callable

from warmforge.api.target import Target
from warmforge.cache.server.certificate import certificate
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.cluster.kinds import SECRETS
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Collection
from warmforge.protocol import grants
from warmforge.protocol.messages import Grant
from warmforge.protocol.scopes import CacheAccess

LIFE = 3600  # every heartbeat renews a grant, so jobs keep the shared cache while the operator is down this long


async def load_or_create_key(cluster: Cluster) -> bytes:
    """The operator creates the signing key, so that the chart needs no random value and always renders the same."""
    stored = await cluster.secret(grants.KEY_SECRET)
    if stored is None:
        stored = {grants.KEY_FIELD: secrets.token_hex(32).encode()}
        metadata = {"name": grants.KEY_SECRET, "labels": {"app.kubernetes.io/managed-by": "warmforge"}}
        await cluster.create(SECRETS, {"metadata": metadata, "stringData": {k: v.decode() for k, v in stored.items()}})
    if not (key := stored.get(grants.KEY_FIELD, b"").strip()):
        raise ClusterError(0, f"Secret {grants.KEY_SECRET} lacks {grants.KEY_FIELD}. Delete it, and a new one is made.")
    return key


class GrantIssuer:
    def __init__(
        self, pools: Collection[PoolObject], url: str, key: bytes, clock: Callable[[], float], pins: bool = False
    ) -> None:
        self._pools, self._url, self._key, self._clock = pools, url, key, clock
        self._certificate = certificate(key) if pins else ""

    def issue(self, pod: RunnerPod) -> Grant | None:
        access = pod.verdict.access if pod.verdict else None
        if access is None or self.ambiguous(pod.target) or not self.is_sealed(pod):
            return None
        token = grants.issue(self._key, access, self._clock() + LIFE)
        return Grant(url=self._url, token=token, certificate=self._certificate)

    def is_sealed(self, pod: RunnerPod) -> bool:
        access = pod.verdict.access if pod.verdict else None
        return access is not None and hmac.compare_digest(pod.verdict_seal.encode(), self.seal(pod, access).encode())

    def seal(self, pod: RunnerPod, access: CacheAccess) -> str:
        """An HMAC of the verdict. A node can edit the verdict's annotation, and a Docker job controls its node."""
        facts: list[object] = ["verdict", pod.uid, access.repository, access.read, access.write, access.toolchain]
        if access.fork or access.shares_downloads:  # added only if set, so that older releases' seals stay valid
            facts += [access.fork, access.shares_downloads]
        if access.repository_id:
            facts.append(access.repository_id)
        return hmac.digest(self._key, json.dumps(facts).encode(), "sha256").hex()

    def ambiguous(self, target: Target) -> bool:
        """Whether pools serve this owner on two GitHub hosts. The cache would mix up their `acme/app` repositories."""
        others = (pool.spec.github.target for pool in self._pools if pool.spec)
        return any(other.owner == target.owner and other.api_url != target.api_url for other in others)
