"""Whether a job that has just started may run, and with which cache access.

This module picks the trust rules that apply to the job's pod, and handles facts that are late or missing.
`warmforge.policy.trust` then applies those rules to an identified job.
"""

import hashlib
import re
from dataclasses import dataclass

from warmforge.api.pool import PoolSpec, Trust
from warmforge.api.pool_kind import PoolKind
from warmforge.policy import trust
from warmforge.protocol.messages import JobReport, Verdict

# How long to wait for a missing fact. No job-started hook gives up sooner than this.
FACT_DEADLINE = 45
# How long to wait for GitHub's lists to show the job. Unless it needs a verdict, the job starts before then, uncached.
LISTING_DEADLINE = 300

NOT_ISOLATED = Verdict(
    access=None,
    refused=True,
    explanation="No NetworkPolicy keeps this pod from the cluster's network, so no step of a job from a fork runs. "
    "An admin can turn enforcement on, or set the pool's trust.allowForks to true.",
)
_POD_TOO_OLD = Verdict(access=None, explanation="This job has no cache: its pod is older than the operator.")
_NO_DIGEST = Verdict(access=None, explanation="This job has no cache: the digest of its image is unknown.")


@dataclass(frozen=True, slots=True)
class PodTraits:
    """What a pod was created with. The pool may have been edited since."""

    kind: PoolKind
    trusted_only: bool = False  # created to refuse every untrusted job
    awaits_verdict: bool = False  # its job runs no step until the verdict arrives, however long that takes
    knows_pool_scopes: bool = True  # False for an agent from a release before pool scopes


@dataclass(frozen=True, slots=True)
class Ruling:
    verdict: Verdict
    # If set, a fact is missing that may still arrive: ask again, and use `verdict` only after `patience` seconds.
    waiting_for: str | None = None
    patience: float = FACT_DEADLINE


def rules_for(spec: PoolSpec | None, pod: PodTraits, seconds_since_start: float) -> Trust:
    """The trust rules for a job on this pod. `spec` is None if the pod's pool is gone or unreadable."""
    if spec is None:
        rules = Trust(events=[], allow_forks=False, refuse_untrusted=pod.trusted_only)
    else:
        rules = spec.trust.for_kind(pod.kind)
    if not pod.awaits_verdict and seconds_since_start > FACT_DEADLINE:
        # The hook may have stopped waiting, so a refusal now could kill a job whose steps already run.
        return rules.model_copy(update={"allow_forks": True, "refuse_untrusted": False})
    return rules


def may_run_untrusted_code(report: JobReport, rules: Trust) -> bool:
    """Whether a step of an untrusted job can run on the pod. If so, a privileged pod exposes its node."""
    hook_failed = not report.run_id  # then a step may have begun before the job could be refused
    return hook_failed or not rules.refuse_untrusted


def judge_unlisted(rules: Trust) -> Ruling:
    """For a job that GitHub's lists do not show on this runner."""
    why = "GitHub shows no job on its runner."
    return Ruling(trust.unidentified(why, rules), waiting_for=why, patience=LISTING_DEADLINE)


def judge_unreadable(why: str, rules: Trust) -> Ruling:
    """For a job whose run GitHub refuses to show."""
    return Ruling(trust.unidentified(why, rules), waiting_for=why)


def judge(
    report: JobReport, run: trust.RunFacts, image_id: str, pod: PodTraits, rules: Trust, exposed: trust.Exposed | None
) -> Ruling:
    """For an identified job. `image_id` is the kubelet's, such as `ghcr.io/acme/ci@sha256:...`, or empty."""
    digest = re.search(r"[0-9a-f]{64}$", image_id)
    verdict = trust.decide(report, run, digest[0] if digest else "", rules, exposed)
    if verdict.access and exposed and not pod.knows_pool_scopes:
        return Ruling(_POD_TOO_OLD)  # that agent would reject a pool's scope, and keep asking for ever
    # The digest is part of every cache key. In a container pool, it is added once the job's container runs.
    if verdict.access and digest is None and not pod.kind.takes_job_image:
        return Ruling(_NO_DIGEST, waiting_for="The kubelet has not reported the digest of the job's image.")
    return Ruling(verdict)


def name_key(report: JobReport, job_name: str) -> str:
    """A hash of the workflow's file and the job's name, which has its matrix values. It grants nothing."""
    workflow = report.workflow_ref.partition("@")[0]
    return hashlib.sha256(f"{workflow}\n{job_name}".encode(errors="replace")).hexdigest()[:32]
