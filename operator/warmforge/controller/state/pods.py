"""Reads a pod into the few facts that the operator needs. All state of a runner is on its pod."""

import json
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from warmforge.api import names
from warmforge.api.features import LONGEST_HOLD
from warmforge.api.pool_kind import PoolKind, has_privileged_container
from warmforge.api.reasons import Cause, Reason
from warmforge.api.target import Target
from warmforge.api.values import Json, parse_time
from warmforge.model import Runner, State
from warmforge.protocol import scopes
from warmforge.protocol.messages import FinalReport, JobReport, Verdict
from warmforge.protocol.pod import ENV_GITHUB, ENV_JOBS, ENV_REQUIRE_VERDICT, OUT_OF_MEMORY

OUTDATED_EXIT_CODE = 7
SIGTERM_EXIT_CODE = 143
_MORE_MEMORY = "Raise resources.memory, or run fewer compilers at once."
_PULL_FAULTS = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_SHUTDOWNS = {"Terminated", "NodeShutdown", "Shutdown"}
_START_FAULTS = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError", "CrashLoopBackOff"}

Message = TypeVar("Message", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class RunnerPod:
    runner: Runner
    uid: str
    version: str
    owners: list[Json]
    target: Target
    runner_id: int | None
    image_id: str
    report: JobReport | None
    verdict: Verdict | None
    verdict_seal: str
    final_report: FinalReport | None
    interruption: Cause | None  # what Kubernetes did to it
    suspicion: Cause | None  # what seems to have happened; believed only if the pod ends with nothing better
    awaits_verdict: bool  # its job starts no step without one
    kind: PoolKind
    privileged: bool
    trusted_only: bool  # it was made to refuse every untrusted job
    knows_pool_scopes: bool
    gpus: str  # as the check saw them
    hold_seconds: int | None
    gpu_count: int
    price_per_hour: float | None

    @property
    def stays_in_pool(self) -> bool:
        """Whether its verdict lets it write only a scope that other pools do not read."""
        scope = self.verdict.access.write if self.verdict and self.verdict.access else None
        return scope is not None and scopes.stays_in_pool(scope, self.runner.pool)


def parse_pod(pod: Json) -> RunnerPod | None:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    notes = metadata.get("annotations", {})
    agents = (container for container in spec.get("initContainers", []) if container["name"] == names.AGENT_CONTAINER)
    settings = {variable["name"]: variable.get("value") for agent in agents for variable in agent.get("env", [])}
    # A node can make up a mirror pod, and would choose where the operator sends its credential.
    if ENV_GITHUB not in settings or "kubernetes.io/config.mirror" in notes:
        return None  # somebody else's pod that carries our label
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    containers = {c["name"]: c for c in status.get("initContainerStatuses", []) + status.get("containerStatuses", [])}
    job_container = containers.get(names.RUNNER_CONTAINER, {})
    terminated = job_container.get("state", {}).get("terminated")
    running = job_container.get("state", {}).get("running")
    stopped = status.get("phase") in ("Succeeded", "Failed")
    final_report = _message(FinalReport, _last_words(containers.get(names.AGENT_CONTAINER, {})))
    interruption = _interruption(metadata, status, terminated, conditions.get("DisruptionTarget", {}))
    verdict = _message(Verdict, notes.get(names.VERDICT))
    if verdict and verdict.refused:
        interruption = Cause(Reason.JOB_REFUSED, verdict.explanation)
    created_at = parse_time(notes.get(names.CREATED), parse_time(metadata["creationTimestamp"]))
    state_since = parse_time(notes.get(names.STATE_SINCE), created_at)
    scheduling = conditions.get("PodScheduled", {})
    claims = (volume for volume in spec.get("volumes", []) if volume["name"] == names.CACHE_VOLUME)
    target, report = _target(settings[ENV_GITHUB]), _message(JobReport, notes.get(names.JOB_REPORT))
    state = _state(metadata["labels"].get(names.STATE, ""))
    if state is not State.BUSY and terminated and final_report and final_report.job_seconds is not None:
        # Its whole job passed while no operator ran.
        state, report = State.BUSY, final_report.job
        state_since = max(state_since, parse_time(terminated.get("finishedAt")) - final_report.job_seconds)
    repository = (
        verdict.access.repository if verdict and verdict.access else report.repository.lower() if report else ""
    )
    hold_seconds = _hold_seconds(notes.get(names.HOLD_SECONDS, ""))
    held_since = parse_time(notes.get(names.HELD_SINCE))

    def when(written: str | None) -> float:
        return max(created_at, parse_time(written))  # the clocks of nodes may be behind ours

    runner = Runner(
        name=metadata["name"],
        pool=metadata["labels"][names.POOL],
        revision=notes.get(names.REVISION, ""),
        state=state,
        created_at=created_at,
        state_since=state_since,
        placement=notes.get(names.PLACEMENT, ""),
        volume=next((claim.get("persistentVolumeClaim", {}).get("claimName") for claim in claims), None),
        job_id=_whole(notes.get(names.JOB_ID, "")),
        node=spec.get("nodeName"),
        scheduled_at=when(scheduling.get("lastTransitionTime")) if spec.get("nodeName") else None,
        unschedulable=scheduling.get("message") if scheduling.get("status") == "False" else None,
        mounted=conditions.get("PodReadyToStartContainers", {}).get("status") == "True"
        or any(container.get("imageID") for container in containers.values()),
        running_since=when(running.get("startedAt")) if running else None,
        fault=_fault(containers),
        ended_at=max(state_since, parse_time((terminated or {}).get("finishedAt"))) if terminated or stopped else None,
        exit=(interruption or _exit(containers, status)) if terminated or stopped else None,
        stopped=stopped,
        had_job=bool(final_report and final_report.had_job),
        refused=bool(verdict and verdict.refused),
        deleted_at=when(metadata["deletionTimestamp"]) if "deletionTimestamp" in metadata else None,
        repository=repository if target.covers(repository) else "",
        reserved_for=notes.get(names.RESERVED_FOR, ""),
        avoids_nodes=names.AVOIDED_NODES in notes,
        held_until=held_since + (hold_seconds or 0) if held_since else None,
    )
    return RunnerPod(
        runner=runner,
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        owners=metadata.get("ownerReferences", []),
        target=target,
        runner_id=_whole(notes.get(names.RUNNER_ID, "")),
        image_id=job_container.get("imageID", ""),
        report=report,
        verdict=verdict,
        verdict_seal=notes.get(names.VERDICT_SEAL, ""),
        final_report=final_report,
        interruption=interruption,
        suspicion=None if "deletionTimestamp" in metadata else _suspicion(conditions, terminated, containers),
        awaits_verdict=ENV_REQUIRE_VERDICT in settings,
        kind=PoolKind.of_pod(spec),
        privileged=has_privileged_container(spec),
        trusted_only=settings.get(ENV_JOBS) == "trusted" and ENV_REQUIRE_VERDICT in settings,
        knows_pool_scopes=ENV_JOBS in settings,
        gpus=notes.get(names.GPUS, ""),
        hold_seconds=hold_seconds,
        gpu_count=_whole(notes.get(names.GPU_COUNT, "")) or 0,
        price_per_hour=_price(notes.get(names.PRICE, "")),
    )


def _whole(note: str) -> int | None:
    """No note may make a pod unreadable: its node can edit them, and would hide that it has the pod's volume."""
    return int(note) if note.isdecimal() and len(note) < 20 else None


def _price(note: str) -> float | None:
    try:
        return price if 0 <= (price := float(note)) < math.inf else None
    except ValueError:
        return None


def _hold_seconds(note: str) -> int | None:
    return min(int(note[:12]), LONGEST_HOLD) if note.isdecimal() else None


def _state(label: str) -> State:
    try:
        return State(label)
    except ValueError:
        return State.BUSY  # written by a newer operator: the safe guess


@lru_cache(maxsize=256)
def _target(note: str) -> Target:
    fields = json.loads(note)
    return Target(fields["api_url"], fields["scope"], fields["secret_name"])


def _message(model: type[Message], text: str | None) -> Message | None:
    try:
        return model.model_validate_json(text) if text else None
    except ValidationError:
        return None


def _last_words(container: Json) -> str:
    ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated") or {}
    return str(ended.get("message", "")).strip()


def _fault(containers: dict[str, Json]) -> Cause | None:
    for name, container in containers.items():
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _PULL_FAULTS:
            fix = "Check the name, and the registry's credentials."
            return Cause(Reason.IMAGE_PULL_FAILED, f"Cannot pull {container.get('image')} for container {name}. {fix}")
        if waiting.get("reason") in _START_FAULTS:
            detail = _last_words(container)[-600:] or waiting.get("message", "")
            return Cause(Reason.POD_FAILED, f"Container {name} cannot start ({waiting['reason']}): {detail}")
    return None


def _interruption(metadata: Json, status: Json, terminated: Json | None, disruption: Json) -> Cause | None:
    if terminated and terminated.get("reason") == "OOMKilled":
        return Cause(Reason.OUT_OF_MEMORY, f"The job ran out of memory. {_MORE_MEMORY}")
    if status.get("reason") == "Evicted":
        detail = status.get("message", "").strip()
        fix = "resources.disk" if re.search("storage|emptydir|disk", detail, re.IGNORECASE) else "resources.memory"
        return Cause(Reason.EVICTED, f"The kubelet evicted the pod: {detail[:700].rstrip('.')}. Raise {fix}.")
    disrupted_by = disruption.get("reason") if disruption.get("status") == "True" else None
    if disrupted_by in ("DeletionByTaintManager", "DeletionByPodGC"):
        return Cause(Reason.NODE_LOST, "Its node stopped answering, or was deleted.")
    if disrupted_by in ("TerminationByKubelet", "PreemptionByScheduler") or status.get("reason") in _SHUTDOWNS:
        detail = disruption.get("message") or status.get("message", "")
        return Cause(Reason.PREEMPTED, f"Its machine was taken away. {detail}".strip())
    if "deletionTimestamp" in metadata and not terminated:
        return Cause(Reason.POD_DELETED, "The pod was deleted while it ran, and not by the operator.")
    return None


def _suspicion(conditions: dict[str, Json], terminated: Json | None, containers: dict[str, Json]) -> Cause | None:
    """A node that is being taken away often dies before its kubelet can say so."""
    if terminated and terminated.get("exitCode") == SIGTERM_EXIT_CODE:
        return Cause(Reason.PREEMPTED, "Its node told the runner to stop.")
    if terminated and _last_words(containers.get(names.PROXY_CONTAINER, {})) == OUT_OF_MEMORY:
        return Cause(Reason.OUT_OF_MEMORY, f"One of the job's containers ran out of memory. {_MORE_MEMORY}")
    if terminated:
        return None
    # Only the node controller marks a pod as not ready while its containers are.
    readiness = [conditions.get(kind, {}).get("status") for kind in ("ContainersReady", "Ready")]
    return Cause(Reason.NODE_LOST, "Its node stopped answering.") if readiness == ["True", "False"] else None


def _exit(containers: dict[str, Json], status: Json) -> Cause:
    """Why a pod ended, for the case that it never had a job."""
    ended = {name: state for name, c in containers.items() if (state := c.get("state", {}).get("terminated"))}
    code = ended.get(names.RUNNER_CONTAINER, {}).get("exitCode")
    if code == OUTDATED_EXIT_CODE:
        return Cause(
            Reason.RUNNER_OUTDATED,
            "GitHub refuses this version of the runner. Set the chart's runnerImage to a newer one.",
        )
    if code == 0:
        return Cause(
            Reason.RUNNER_EXITED,
            "The runner ended without a job. Check that pods can reach GitHub, and that spec.image suits it.",
        )
    for name, state in ended.items():
        if name != names.AGENT_CONTAINER and state.get("exitCode"):
            detail = _last_words(containers[name])[-600:] or state.get("reason", "")
            return Cause(Reason.POD_FAILED, f"Container {name} exited with {state['exitCode']}: {detail}")
    return Cause(
        Reason.POD_FAILED, f"The pod ended ({status.get('reason', 'no reason given')}): {status.get('message', '')}"
    )
