"""The real agent in front of the real shared cache."""

import contextlib
import hashlib
import os
import re
from pathlib import Path

import pytest

from tests.integration import agent_harness, tier_harness
from tests.integration.agent_harness import MAIN, PULL_REQUEST, entry_path, wait_for
from warmforge.protocol import pod as layout
from warmforge.protocol.messages import HEARTBEAT_PATH

operator, new_pod, shared = agent_harness.operator, agent_harness.new_pod, tier_harness.shared


def test_scopes_and_repositories_stay_apart_in_both_tiers(new_pod, operator, shared):
    @contextlib.contextmanager
    def job(access):
        operator.grant(access, grant=shared.grant(access))
        pod = new_pod().begin_job()
        yield pod
        assert "Dropped" not in pod.hook("COMPLETED")
        pod.stop()

    shared.request(MAIN, "PUT", entry_path(1), b"main")
    shared.request(PULL_REQUEST, "PUT", entry_path(2), b"an earlier push")
    with job(PULL_REQUEST) as pod:
        assert pod.request("GET", entry_path(1)) == (200, b"main")
        assert pod.request("GET", entry_path(2)) == (200, b"an earlier push")
        for number in (1, 3):
            pod.request("PUT", entry_path(number), b"poison")
    assert shared.request(PULL_REQUEST, "GET", entry_path(3)) == (200, b"poison")

    with job(MAIN) as pod:
        assert pod.request("GET", entry_path(1)) == (200, b"main"), pod.opening + pod.hook("COMPLETED")
        assert [pod.request("GET", entry_path(number))[0] for number in (2, 3)] == [404, 404]
    with job({**MAIN, "repository": "acme/other"}) as pod:
        assert pod.request("GET", entry_path(1))[0] == 404
    with job({**MAIN, "read": []}) as pod:
        assert pod.request("GET", entry_path(1))[0] == 404
        pod.request("PUT", entry_path(4), b"release")
        assert pod.request("GET", entry_path(4))[0] == 404
    assert shared.request(MAIN, "GET", entry_path(4)) == (200, b"release")


def test_the_newest_grant_is_used_also_after_a_restart_and_the_job_never_sees_one(new_pod, operator, shared):
    expired, fresh = shared.grant(MAIN, -1), shared.grant(MAIN)
    shared.request(MAIN, "PUT", entry_path(1), b"object")
    operator.grant(MAIN, grant=expired)
    operator.answers[HEARTBEAT_PATH] = (200, {"next_seconds": 0.05})
    pod = new_pod(**{layout.ENV_CACHE_BYTES: ""}).begin_job()
    assert "no cache volume, so this job uses the shared cache alone" in pod.opening
    assert pod.request("GET", entry_path(1))[0] == 404
    closing = pod.hook("COMPLETED")
    assert "1 lookup missed. The last cause: the token is missing, wrong or expired" in closing

    operator.answers[HEARTBEAT_PATH] = (200, {"next_seconds": 0.05, "grant": fresh})
    wait_for(lambda: fresh["token"] in (pod.folder / "state/grant.json").read_text())
    assert pod.request("GET", entry_path(1)) == (200, b"object")
    operator.answers[HEARTBEAT_PATH] = (503, {"message": "not now"})
    pod.kill()
    assert pod.start().request("GET", entry_path(1)) == (200, b"object")

    visible = [pod.opening, closing, pod.hook("STARTED"), pod.log(), str(pod.job_environment)]
    for folder in (pod.tools_dir, pod.runner_dir, pod.home):
        visible += [path.read_text("latin-1") for path in folder.rglob("*") if path.is_file()]
    assert not any("wf1." in text for text in visible)


@pytest.mark.fresh_interpreter
def test_an_object_larger_than_the_agents_memory_passes_both_ways_without_a_volume(new_pod, operator, shared):
    blob = os.urandom(1 << 20) * 100
    path = f"/bazel/cas/{hashlib.sha256(blob).hexdigest()}"
    operator.grant(MAIN, grant=shared.grant(MAIN))
    pod = new_pod(**{layout.ENV_CACHE_BYTES: ""}, WARMFORGE_AGENT_FLUSH_SECONDS="60").begin_job()
    assert pod.request("PUT", path, blob)[0] == 201
    assert "0 objects fetched, 1 uploaded" in pod.hook("COMPLETED")
    assert not list((pod.folder / "state/spool").iterdir())
    is_same = pod.request("GET", path) == (200, blob)
    assert is_same
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pod.agent.pid}/status").read_text())
    assert int(peak[1]) * 1024 < 100e6


def test_uploads_that_a_job_left_are_sent_by_the_next_that_writes_their_scope(new_pod, operator, shared):
    def job(access, url=None):
        operator.grant(access, grant=shared.grant(access, url=url))
        return new_pod(WARMFORGE_AGENT_FLUSH_SECONDS="0").begin_job()

    def arrived(access, numbers):
        return [number for number in numbers if shared.request(access, "HEAD", entry_path(number))[0] == 200]

    pod = job(MAIN, f"http://127.0.0.1:{agent_harness.free_port()}")
    for number in range(20):
        pod.request("PUT", entry_path(number), b"object")
    assert "Left 20 uploads for a later job on this volume" in pod.hook("COMPLETED")
    pod.stop()

    pod = job(PULL_REQUEST)
    pod.request("PUT", entry_path(20), b"its own")
    wait_for(lambda: arrived(PULL_REQUEST, [20]))
    pod.stop()
    assert arrived(PULL_REQUEST, range(20)) == []

    job(MAIN)
    wait_for(lambda: arrived(MAIN, range(21)) == list(range(20)))
