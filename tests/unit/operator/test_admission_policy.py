"""Which trust rules apply to a job that has just started, and what happens when a fact is late or missing."""

from dataclasses import replace

import pytest

from tests.unit.operator.builders import REPOSITORY, spec
from warmforge.api.pool_kind import PoolKind
from warmforge.policy import admission
from warmforge.policy.admission import FACT_DEADLINE, PodTraits
from warmforge.policy.trust import Exposed, RunFacts
from warmforge.protocol.messages import JobReport

SHA, DIGEST = "a" * 40, "d" * 64
IMAGE = f"ghcr.io/acme/ci@sha256:{DIGEST}"
REPORT = JobReport(repository=REPOSITORY, run_id=42, event_name="push", ref="refs/heads/main", sha=SHA)
PUSH = RunFacts(REPOSITORY, 42, "push", "main", SHA, False, ".github/workflows/ci.yml", "main")
FORK = replace(PUSH, from_fork=True)
EXPOSED = Exposed("gpu", "its node is exposed")
PLAIN, DOCKER = PodTraits(PoolKind.PLAIN), PodTraits(PoolKind.DOCKER)
OLD_AGENT = replace(PLAIN, knows_pool_scopes=False)
WAITING = replace(PLAIN, awaits_verdict=True)
LATE = FACT_DEADLINE + 1
NO_FORKS, TRUSTED_ONLY = spec(trust={"allowForks": False}), spec(trust={"refuseUntrusted": True})


@pytest.mark.parametrize(
    ("pool", "pod", "seconds", "refuses_forks", "refuses_untrusted"),
    [
        pytest.param(spec(), PLAIN, 0, False, False, id="defaults"),
        pytest.param(spec(), DOCKER, 0, True, False, id="the pod has Docker, though its pool no longer does"),
        pytest.param(spec(docker={"enabled": True}), PLAIN, 0, False, False, id="only the edited pool has Docker"),
        pytest.param(spec(trust={"allowForks": True}), DOCKER, 0, False, False, id="Docker, forks allowed"),
        pytest.param(TRUSTED_ONLY, PLAIN, 0, True, True, id="trusted jobs only"),
        pytest.param(None, PLAIN, 0, True, False, id="pool gone"),
        pytest.param(None, replace(PLAIN, trusted_only=True), 0, True, True, id="pool gone, pod for trusted jobs"),
        pytest.param(NO_FORKS, PLAIN, FACT_DEADLINE, True, False, id="just in time"),
        pytest.param(NO_FORKS, PLAIN, LATE, False, False, id="late, so steps may run"),
        pytest.param(TRUSTED_ONLY, PLAIN, LATE, False, False, id="late, trusted jobs only"),
        pytest.param(NO_FORKS, WAITING, LATE, True, False, id="late, but the hook waits"),
        pytest.param(TRUSTED_ONLY, WAITING, LATE, True, True, id="late, trusted jobs only, and the hook waits"),
    ],
)
def test_which_jobs_are_refused(pool, pod, seconds, refuses_forks, refuses_untrusted):
    rules = admission.rules_for(pool, pod, seconds)
    assert (rules.refuses_forks, rules.refuse_untrusted) == (refuses_forks, refuses_untrusted)


def test_without_its_pool_no_job_is_trusted():
    ruling = admission.judge(REPORT, PUSH, IMAGE, PLAIN, admission.rules_for(None, PLAIN, 0), None)
    assert ruling.verdict.access.write != "trusted"


def test_a_late_verdict_lets_a_fork_run_and_still_does_not_trust_it():
    verdict = admission.judge(REPORT, FORK, IMAGE, PLAIN, admission.rules_for(NO_FORKS, PLAIN, LATE), None).verdict
    assert (verdict.refused, verdict.access.write) == (False, "run-42")


@pytest.mark.parametrize(
    ("pool", "report", "expected"),
    [
        (spec(), REPORT, True),
        (TRUSTED_ONLY, REPORT, False),
        pytest.param(TRUSTED_ONLY, JobReport(), True, id="hook failed"),
    ],
)
def test_when_untrusted_code_may_run(pool, report, expected):
    assert admission.may_run_untrusted_code(report, pool.trust) is expected


@pytest.mark.parametrize(
    ("run", "image", "pod", "exposed", "has_cache", "refused", "waits", "said"),
    [
        (PUSH, IMAGE, PLAIN, None, True, False, False, "writes the trusted cache"),
        (PUSH, IMAGE, OLD_AGENT, None, True, False, False, "writes the trusted cache"),
        (PUSH, IMAGE, PLAIN, EXPOSED, True, False, False, "its pool's scope"),
        (PUSH, IMAGE, OLD_AGENT, EXPOSED, False, False, False, "older than the operator"),
        (PUSH, "", OLD_AGENT, EXPOSED, False, False, False, "older than the operator"),
        (PUSH, "", PLAIN, None, False, False, True, "digest of its image is unknown"),
        (PUSH, "ci:latest", PLAIN, None, False, False, True, "digest of its image is unknown"),
        pytest.param(FORK, "", PLAIN, None, False, True, False, "forks", id="a refusal needs no digest"),
    ],
)
def test_an_identified_job(run, image, pod, exposed, has_cache, refused, waits, said):
    ruling = admission.judge(REPORT, run, image, pod, NO_FORKS.trust, exposed)
    verdict = ruling.verdict
    assert (bool(verdict.access), verdict.refused, bool(ruling.waiting_for)) == (has_cache, refused, waits)
    assert said in verdict.explanation
    assert not has_cache or verdict.access.toolchain == DIGEST


@pytest.mark.parametrize(("pool", "refused"), [(spec(), False), (NO_FORKS, True), (TRUSTED_ONLY, True)])
def test_an_unidentified_job_is_waited_for_and_then_gets_no_cache(pool, refused):
    ruling = admission.judge_unreadable("GitHub is slow.", pool.trust)
    assert (ruling.waiting_for, ruling.verdict.access, ruling.verdict.refused) == ("GitHub is slow.", None, refused)
