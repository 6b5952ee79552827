"""Tells from a pod's status why it cannot start, or why it ended."""

import re

from warmforge.api import names
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Json
from warmforge.policy import connection
from warmforge.protocol.messages import FinalReport
from warmforge.protocol.pod import OUT_OF_MEMORY

OUTDATED_EXIT_CODE = 7
SIGTERM_EXIT_CODE = 143
_MORE_MEMORY = "Raise resources.memory, or run fewer compilers at once."
PULL_FAULTS = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_SHUTDOWNS = {"Terminated", "NodeShutdown", "Shutdown"}
_START_FAULTS = {"CreateContainerConfigError", "CreateContainerError", "RunContainerError", "CrashLoopBackOff"}


def termination_message(container: Json) -> str:
    ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated") or {}
    return str(ended.get("message", "")).strip()


def start_fault(containers: dict[str, Json]) -> Cause | None:
    for name, container in containers.items():
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in PULL_FAULTS:
            fix = "Check the name, and the registry's credentials."
            return Cause(Reason.IMAGE_PULL_FAILED, f"Cannot pull {container.get('image')} for container {name}. {fix}")
        if waiting.get("reason") in _START_FAULTS:
            detail = termination_message(container)[-600:] or waiting.get("message", "")
            return Cause(Reason.POD_FAILED, f"Container {name} cannot start ({waiting['reason']}): {detail}")
        ended = container.get("state", {}).get("terminated", {})
        # Between its restarts, a sidecar shows as ended.
        if name in (names.JOB_CONTAINER, names.COPY_CONTAINER) and ended.get("exitCode"):
            detail = termination_message(container)[-600:] or ended.get("reason", "")
            return Cause(Reason.POD_FAILED, f"Container {name} exited with {ended['exitCode']}: {detail}")
    return None


def interruption(metadata: Json, status: Json, terminated: Json | None, disruption: Json) -> Cause | None:
    """What Kubernetes did to the pod, if anything. `disruption` is the pod's DisruptionTarget condition."""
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


def suspicion(conditions: dict[str, Json], terminated: Json | None, containers: dict[str, Json]) -> Cause | None:
    """A likely interruption. A node that is being preempted often dies before its kubelet can report that."""
    if terminated and terminated.get("exitCode") == SIGTERM_EXIT_CODE:
        return Cause(Reason.PREEMPTED, "Its node told the runner to stop.")
    if terminated and termination_message(containers.get(names.PROXY_CONTAINER, {})) == OUT_OF_MEMORY:
        return Cause(Reason.OUT_OF_MEMORY, f"One of the job's containers ran out of memory. {_MORE_MEMORY}")
    if terminated:
        return None
    # Only the node controller marks a pod as not ready while its containers are.
    readiness = [conditions.get(kind, {}).get("status") for kind in ("ContainersReady", "Ready")]
    return Cause(Reason.NODE_LOST, "Its node stopped answering.") if readiness == ["True", "False"] else None


def exit_cause(containers: dict[str, Json], status: Json, report: FinalReport | None) -> Cause:
    """Why a pod ended. Used only if the pod never had a job."""
    ended = {name: state for name, c in containers.items() if (state := c.get("state", {}).get("terminated"))}
    code = ended.get(names.RUNNER_CONTAINER, {}).get("exitCode")
    if code == OUTDATED_EXIT_CODE:
        return Cause(
            Reason.RUNNER_OUTDATED,
            "GitHub refuses this version of the runner. Set the chart's runnerImage to a newer one.",
        )
    if code == 0 and report and report.connection and report.connection.error:
        return connection.explain(report.connection.error)  # the runner exits with 0 when GitHub refuses its session
    if code == 0:
        return Cause(
            Reason.RUNNER_EXITED,
            "The runner ended without a job. Check that pods can reach GitHub, and that spec.image suits it.",
        )
    for name, state in ended.items():
        if name not in (names.AGENT_CONTAINER, names.JOB_CONTAINER) and state.get("exitCode"):
            detail = termination_message(containers[name])[-600:] or state.get("reason", "")
            return Cause(Reason.POD_FAILED, f"Container {name} exited with {state['exitCode']}: {detail}")
    return Cause(
        Reason.POD_FAILED, f"The pod ended ({status.get('reason', 'no reason given')}): {status.get('message', '')}"
    )
