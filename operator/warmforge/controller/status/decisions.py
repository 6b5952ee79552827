"""Logs the operator's decisions at the level `debug`: the planner's actions, changes of state, and verdicts.

The planner repeats a decision in every round until it has taken effect. Each is logged only when it is new.
"""

import logging
from collections.abc import Hashable, Iterator, Mapping

import structlog

from warmforge.controller.state.pods import RunnerPod, log_fields_of
from warmforge.planning.actions import Create, DeleteVolume, Plan, Remove, Retire

log = structlog.get_logger(__name__)

_Line = tuple[Hashable, str, Mapping[str, object]]  # what makes it the same decision, its message, and its fields


def _enabled() -> bool:
    return logging.getLogger(__name__).isEnabledFor(logging.DEBUG)


class DecisionLog:
    def __init__(self) -> None:
        self._previous_round: set[Hashable] = set()
        self._pods: dict[str, RunnerPod] = {}

    def planned(self, plan: Plan) -> None:
        if not _enabled():
            return
        previous, self._previous_round = self._previous_round, set()
        for key, message, fields in _standing_decisions(plan):
            self._previous_round.add((message, key))
            if (message, key) not in previous:
                log.debug(message, **fields)
        for action in plan.actions:
            if isinstance(action, Create):  # the next round counts this pod, so it is never a repeat
                volume = action.volume.name if action.volume else "new" if action.new_volume else None
                placement = action.placement.name if action.placement else None
                log.debug("planned to create a pod", pool=action.pool, placement=placement, volume=volume)

    def pod_changed(self, pod: RunnerPod) -> None:
        if not _enabled():
            return
        runner, before = pod.runner, self._pods.get(pod.runner.name)
        self._pods[runner.name] = pod
        if before is None or before.runner.state is not runner.state:
            previous = before.runner.state.value if before else None
            log.debug("pod changed state", **pod.log_fields, state=runner.state.value, previous=previous)
        if pod.verdict and (before is None or before.verdict != pod.verdict):
            verdict, scope = pod.verdict, pod.verdict.access.write if pod.verdict.access else None
            log.debug(
                "job got its verdict", **pod.log_fields, refused=verdict.refused, scope=scope, why=verdict.explanation
            )
        if runner.held_until is not None and (before is None or before.runner.held_until != runner.held_until):
            log.debug("pod is held", **pod.log_fields, seconds=pod.hold_seconds)

    def pod_gone(self, pod: RunnerPod) -> None:
        if self._pods.pop(pod.runner.name, None):
            log.debug("pod is gone", **pod.log_fields)


def _standing_decisions(plan: Plan) -> Iterator[_Line]:
    """The decisions that can appear in many rounds in a row."""
    for name, report in plan.reports.items():
        cause = report.waiting or report.problem
        reason = cause.reason.value if cause else None
        counts = {"queued": report.queued, "starting": report.starting, "idle": report.idle, "busy": report.busy}
        fields = {"pool": name, **counts, "reason": reason, "why": cause.message if cause else None}
        yield (name, reason, *counts.values()), "pool's demand or runners changed", fields
    for job_id, cause in plan.admission.held_back.items():
        yield (job_id, cause), "job is held back", {"job": job_id, "reason": cause.reason.value, "why": cause.message}
    for action in plan.actions:
        match action:
            case Retire(runner=runner):
                name, message, subject = runner.name, "planned to retire a runner", log_fields_of(runner)
            case Remove(runner=runner):
                name, message, subject = runner.name, "planned to remove a pod", log_fields_of(runner)
            case DeleteVolume(volume=volume):
                name, message = volume.name, "planned to delete a volume"
                subject = {"pool": volume.pool, "volume": volume.name}
            case _:
                continue
        reason = action.cause.reason.value
        yield (name, reason), message, subject | {"reason": reason, "why": action.cause.message}
