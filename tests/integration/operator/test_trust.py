"""What the operator lets a job do: grants for the shared cache, and refusal."""

import json
import time
from base64 import b64decode

from tests.support.workflows import workflow
from warmforge.cache.server.certificate import certificate
from warmforge.protocol import grants


def test_a_grant_carries_the_verdict_is_renewed_and_is_not_kept_on_the_pod(rig, namespace, github):
    rig.stop()
    rig.start(cache_url="https://cache:8092", pin_cache=True)
    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow(), pull_request=7)
    pod = rig.next_pod()
    pod.register()
    assert pod.heartbeat()["grant"] is None
    first = pod.start_job()["grant"]
    key = b64decode(namespace.get("secrets", grants.KEY_SECRET)["data"][grants.KEY_FIELD])
    claims = grants.verify(key, first["token"])
    assert (first["url"], claims.access.repository, claims.access.write) == ("https://cache:8092", "acme/app", "pr-7")
    assert first["certificate"] == certificate(key)
    assert time.time() < claims.expires_at <= time.time() + 3600
    assert claims.access.repository_id > 0
    assert "wf1." not in json.dumps([pod.read(), namespace.items("runnerjobs")])

    rig.stop()
    rig.start(cache_url="http://cache:8090")
    rig.clock.advance(4.9 * 86400)
    forged = pod.report(event_name="push", ref="refs/heads/main")
    assert grants.verify(key, forged["grant"]["token"]).access == claims.access

    def renewed():
        latest = grants.verify(key, pod.heartbeat(has_job=True)["grant"]["token"])
        return latest.expires_at > claims.expires_at and latest

    assert namespace.until("a later grant", renewed).access == claims.access
    assert not pod.deleted

    # What a job could do with its node's credential.
    verdict = pod.read()["metadata"]["annotations"]["warmforge.dev/verdict"].replace("pr-7", "trusted")
    namespace.patch("pods", f"{pod.name}/status", {"metadata": {"annotations": {"warmforge.dev/verdict": verdict}}})
    namespace.until("no more grants", lambda: pod.heartbeat(has_job=True)["grant"] is None)


def test_namesakes_on_two_github_hosts_get_no_shared_cache(rig, github):
    rig.stop()
    rig.start(cache_url="http://cache:8090")
    rig.add_node()
    rig.add_pool("elsewhere", github={"apiUrl": "http://127.0.0.1:9/api/v3"})
    rig.add_pool()
    github.start_run("acme/app", workflow())
    pod = rig.next_pod()
    pod.register()
    verdict = pod.start_job()
    assert verdict["grant"] is None
    assert "more than one GitHub host" in verdict["explanation"]
