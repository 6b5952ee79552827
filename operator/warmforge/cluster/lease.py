"""Leader election: the operator that holds the namespace's Lease is active, and any other is a standby.

The kubernetes client's own election is not used, because after a disconnect it stops renewing while the leader runs on.
"""

from typing import NoReturn

import structlog

from warmforge.api.values import Json, precise_timestamp
from warmforge.clock import Clock
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.cluster.kinds import LEASES

NAME = "warmforge"
DURATION = 15  # a standby takes over once the Lease has not changed for this long
RENEW_DEADLINE = 10  # the holder stops this long after its last renewal, well before anyone may take over
RETRY = 1

log = structlog.get_logger(__name__)


class LeaseLost(Exception):
    pass


class Lease:
    def __init__(self, cluster: Cluster, holder: str, clock: Clock) -> None:
        self._cluster = cluster
        self._holder = holder
        self._clock = clock
        self._version = ""

    async def acquire(self) -> None:
        """Returns once this operator holds the Lease."""
        seen_version, seen_at = "", 0.0
        while True:
            try:
                lease = await self._cluster.get(LEASES, NAME)
                if lease is None:
                    self._note_version(
                        await self._cluster.create(LEASES, {"metadata": {"name": NAME}, "spec": self._spec_as_holder()})
                    )
                    return
                # Expiry counts from when we saw the Lease change, so the holder's clock need not agree with ours.
                if lease["metadata"]["resourceVersion"] != seen_version:
                    if not seen_version:
                        log.info("waiting for the lease", holder=lease["spec"].get("holderIdentity"))
                    seen_version, seen_at = lease["metadata"]["resourceVersion"], self._clock.monotonic()
                if (
                    lease["spec"].get("holderIdentity") in (None, self._holder)
                    or self._clock.monotonic() - seen_at > DURATION
                ):
                    self._version = seen_version
                    await self._write(self._spec_as_holder())
                    return
            except ClusterError as error:
                if error.status in (401, 403, 404):
                    raise
            await self._clock.sleep(RETRY)

    async def hold(self) -> NoReturn:
        """Keeps renewing the Lease. Raises LeaseLost when that fails, and the operator must then stop."""
        while True:
            try:
                async with self._clock.timeout(RENEW_DEADLINE):
                    await self._clock.sleep(2 * RETRY)
                    while not await self._renew():
                        await self._clock.sleep(RETRY)
            except TimeoutError:
                raise LeaseLost(f"The Lease {NAME} could not be renewed for {RENEW_DEADLINE} s.") from None

    async def release(self) -> None:
        try:
            async with self._clock.timeout(2):
                if await self._renew():
                    await self._write({"holderIdentity": None})
        except (ClusterError, TimeoutError, LeaseLost) as error:
            log.info("the lease is left to expire", error=str(error))

    async def _renew(self) -> bool:
        try:
            try:
                await self._write(self._spec_as_holder())
            except ClusterError as error:
                if error.status != 409:
                    raise
                # Either an answer to a renewal was lost, or somebody has taken over.
                lease = await self._cluster.get(LEASES, NAME)
                if lease is None or lease["spec"].get("holderIdentity") != self._holder:
                    raise LeaseLost(f"Another operator holds the Lease {NAME}.") from None
                self._note_version(lease)
                await self._write(self._spec_as_holder())
        except ClusterError as error:
            log.warning("cannot renew the lease", error=str(error))
            return False
        return True

    def _spec_as_holder(self) -> Json:
        now = precise_timestamp(self._clock())
        return {"holderIdentity": self._holder, "leaseDurationSeconds": DURATION, "renewTime": now}

    async def _write(self, spec: Json) -> None:
        lease = await self._cluster.patch(LEASES, NAME, {"metadata": {"resourceVersion": self._version}, "spec": spec})
        if lease is None:
            raise LeaseLost(f"The Lease {NAME} was deleted.")
        self._note_version(lease)

    def _note_version(self, lease: Json) -> None:
        self._version = lease["metadata"]["resourceVersion"]
