"""The rules for a machine that an untrusted privileged job may control."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from tests.unit.operator.builders import INSTALLATION, NOW, OWNER, jobs, manifest, only, planned, pool, spec, volume
from tests.unit.operator.test_trust_defaults import MAIN, PULL, PUSH, report
from warmforge.api.pool import Trust
from warmforge.controller.runners.exposure_list import NODE, key
from warmforge.manifests.merge import PREFERRED, template_problem
from warmforge.manifests.pod import runner_pod
from warmforge.manifests.revisions import revision
from warmforge.planning.actions import Create, DeleteVolume
from warmforge.policy.trust import Exposed, decide, unidentified
from warmforge.protocol.scopes import CacheAccess, filled_by_trusted_jobs, ref_scope, stays_in_pool

DOCKER = {"docker": {"enabled": True}}
STRICT = {"trust": {"refuseUntrusted": True}}
PRIVILEGED = {"podTemplate": {"spec": {"containers": [{"name": "runner", "securityContext": {"privileged": True}}]}}}
EXPOSED = Exposed("a.b", "of its node")
UNTRUSTED_JOBS = [
    ({"event": "pull_request", "ref": PULL}, "pr-7"),
    ({"event": "pull_request", "ref": PULL, "fork": True}, "pr-7"),
    ({"ref": "refs/heads/topic"}, ref_scope("refs/heads/topic")),
    ({"ref": "refs/tags/v1"}, ref_scope("refs/tags/v1")),
    ({"event": "workflow_run"}, "run-42"),
    ({"sha": "b" * 40}, "run-42"),
]


def judged(trust, exposed=None, event="push", ref=MAIN, fork=False, **reported):
    run = replace(PUSH, event=event, head_branch=ref.split("/", 2)[2], from_fork=fork)
    return decide(report(event_name=event, ref=ref, **reported), run, "", trust, exposed)


def test_a_trusted_job_fills_its_pools_scope_and_is_told_why():
    verdict = judged(Trust(), EXPOSED)
    assert (verdict.access.read, verdict.access.write) == (("pool-a.b", "trusted"), "pool-a.b")
    assert "pool-a.b, because of its node" in verdict.explanation
    release = judged(Trust.model_validate({"writeOnly": {"refs": [MAIN]}}), EXPOSED).access
    assert (release.read, release.write) == ((), "pool-a.b")


@pytest.mark.parametrize(("job", "elsewhere"), UNTRUSTED_JOBS, ids=str)
def test_an_untrusted_job_writes_nothing_that_another_pool_reads(job, elsewhere):
    assert judged(Trust(), **job).access.write == elsewhere
    access = judged(Trust(), EXPOSED, **job).access
    assert access.read == (access.write, "pool-a.b", "trusted")
    assert (access.write, access.shares_downloads) == (f"{elsewhere}.pool-a.b", False)


@pytest.mark.parametrize("job", [job for job, _ in UNTRUSTED_JOBS], ids=str)
@pytest.mark.parametrize("allow_forks", [None, True])
def test_refuse_untrusted_lets_only_trusted_jobs_run(job, allow_forks):
    trust = spec(**DOCKER, trust={"refuseUntrusted": True, "allowForks": allow_forks}).effective_trust
    verdict = judged(trust, **job)
    assert (verdict.refused, verdict.access) == (True, None)
    assert unidentified("no job.", trust).refused
    assert judged(trust).access.write == "trusted"


def test_refuse_untrusted_replaces_idle_runners_with_ones_that_wait_for_a_verdict():
    assert "WARMFORGE_REQUIRE_VERDICT" in str(manifest(**STRICT))
    assert revision(OWNER, spec(**DOCKER), INSTALLATION) != revision(OWNER, spec(**DOCKER, **STRICT), INSTALLATION)
    claim = {"name": "agent", "env": [{"name": "WARMFORGE_JOBS", "value": "trusted"}]}
    assert "WARMFORGE_JOBS" in template_problem({"spec": {"initContainers": [claim]}})


@pytest.mark.parametrize(
    ("scope", "ours", "kept_as_trusted"),
    [
        ("pool-b", True, True),
        ("pr-7.pool-b", True, False),
        ("pool-a.pool-b", False, True),
        ("pr-7.pool-a.pool-b", False, False),
        ("pr-7", False, False),
        ("trusted", False, True),
    ],
)
def test_whose_scope_it_is(scope, ours, kept_as_trusted):
    assert CacheAccess(repository="acme/app", read=(), write=scope).write == scope
    assert (stays_in_pool(scope, "b"), filled_by_trusted_jobs(scope)) == (ours, kept_as_trusted)


@pytest.mark.parametrize("scope", ["pool-", "pool-..", "pool-a/b", "trusted.pool-a", "pool-a\n", "pool-" + "a" * 64])
def test_a_pools_scope_cannot_be_a_path(scope):
    with pytest.raises(ValidationError):
        CacheAccess(repository="acme/app", read=(), write=scope)


@pytest.mark.parametrize(
    ("settings", "shuns", "alone"),
    [({}, True, False), (DOCKER | STRICT, True, True), (DOCKER, False, True), (PRIVILEGED, False, True)],
)
def test_who_prefers_other_nodes_and_who_needs_a_whole_one(settings, shuns, alone):
    made = runner_pod(
        "pod", OWNER, spec(**settings), INSTALLATION, placement=None, claim=None, now=NOW, exposed_nodes=["a"]
    )
    affinity = made["spec"]["affinity"]
    assert (PREFERRED in affinity.get("nodeAffinity", {}), "podAntiAffinity" in affinity) == (shuns, alone)


def test_an_exposed_volume_is_the_last_to_be_used_and_the_first_to_go():
    seen = {"volumes": [volume("warm", stored_bytes=2**30), volume("cold")], "exposed_volumes": frozenset({"warm"})}

    def taken(count, **settings):
        result = planned(pool(cache={"volume": {"maxCount": 3}}, **settings), queued=jobs(count), **seen)
        return [create.volume.name if create.volume else create.new_volume for create in only(Create, result)]

    assert taken(3) == taken(3, **DOCKER, **STRICT) == ["cold", True, "warm"]
    assert taken(1, **DOCKER) == ["warm"]
    shrunk = planned(pool(cache={"volume": {"maxCount": 1}}), **seen)
    assert [action.volume.name for action in only(DeleteVolume, shrunk)] == ["warm"]


def test_the_longest_node_names_get_keys_of_their_own():
    keys = {key(NODE, "n" * 252 + last) for last in "ab"}
    assert len(keys) == 2
    assert all(len(found) <= 253 for found in keys)
