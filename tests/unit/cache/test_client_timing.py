"""What the shared cache's client does as time passes, on an injected clock."""

import asyncio
import errno
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from warmforge.cache.backend import chunks_of
from warmforge.cache.client.errors import Unavailable
from warmforge.cache.client.purges import PurgeFollower
from warmforge.cache.client.scratch import ScratchFiles
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.faults import FaultLog
from warmforge.protocol.scopes import CacheAccess

MAIN = CacheAccess(repository="acme/app", read=("trusted",), write="trusted")


class CountingCache:
    def __init__(self):
        self.asked, self.is_down = 0, False

    async def purges(self):
        self.asked += 1
        if self.is_down:
            raise Unavailable("it is down")
        return {}


@pytest.mark.parametrize(
    ("age", "is_down", "asks_first", "asks"),
    [(0.9, False, False, False), (1, False, False, True), (2, False, True, True), (2, True, False, True)],
)
async def test_a_request_waits_for_news_of_purges_only_when_the_last_is_old(age, is_down, asks_first, asks):
    now, remote = [0], CountingCache()
    remote.is_down = is_down
    follower = PurgeFollower(remote, MAIN, as_one_scope=False, clock=lambda: now[0])
    await follower.catch_up(None, at_once=False)
    now[0] = age
    await follower.catch_up(None, at_once=False)
    assert remote.asked == 1 + asks_first
    await asyncio.sleep(0)
    assert remote.asked == 1 + asks


async def test_a_full_volume_is_tried_again_after_five_seconds(tmp_path):
    now, attempts = [0], []

    async def put(*_):
        attempts.append(now[0])
        raise OSError(errno.ENOSPC, "No space left on device")

    tiers = TieredCache(ScratchFiles(tmp_path / "scratch"), lambda: now[0])
    tiers.local = SimpleNamespace(put=put, store=SimpleNamespace(claim=lambda _: None))
    tiers.attach(CountingCache())
    for now[0] in (0, 4.9, 5):
        await asyncio.gather(tiers.put(MAIN, "key", 1, chunks_of(b"x")), return_exceptions=True)
    assert attempts == [0, 5]


def test_faults_are_all_counted_but_logged_every_thirty_seconds():
    now = [0]
    faults = FaultLog(lambda: now[0])
    with capture_logs() as lines:
        for now[0] in (0, 1, 29, 30):
            faults.note(OSError(errno.EIO, "Input/output error"))
    assert ([line["faults"] for line in lines], faults.count, faults.latest) == ([1, 4], 4, "Input/output error")
