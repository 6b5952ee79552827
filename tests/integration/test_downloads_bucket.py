"""A manifest changes, unlike other entries, so a replica's own copy of it can be out of date."""

import time
from functools import partial

from tests.integration import test_shared_cache_bucket as bucket
from tests.integration.agent_harness import wait_for
from warmforge.cache.downloads import manifest

s3, replicas = bucket.s3, bucket.replicas


def test_no_replica_hides_what_the_other_added_to_a_download_cache(replicas):
    writer, path = replicas[0].token("--write"), f"/v1/acme/app/{manifest.manifest_key('~/data', 'trusted')}"
    empty = manifest.File(int(time.time()), 1, 0, False, b"")

    def arrived(replica, name):
        stored = replica.get(path, writer)
        return stored and name in manifest.decode(stored)

    for number, name in enumerate("abcd"):
        assert replicas[number % 2].put(path, writer, manifest.encode({name: empty})) == 201
        wait_for(partial(arrived, replicas[1 - number % 2], name))  # a slow bucket's write ends after the answer
    assert [set(manifest.decode(replica.get(path, writer))) for replica in replicas] == [set("abcd")] * 2
