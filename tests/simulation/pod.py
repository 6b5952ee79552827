"""One pod in the model: its JSON as the API server would hold it, and the truth that the operator cannot see."""

import math

from warmforge.api import names
from warmforge.api.values import precise_timestamp
from warmforge.controller.state.pods import parse_pod
from warmforge.protocol.messages import FinalReport


def merge_patch(target, patch):
    """A JSON merge patch, as in RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


class Pod:
    def __init__(self, manifest, now, avoided_nodes=()):
        self.body, self.avoided_nodes = manifest, avoided_nodes
        self.next_step, self.due = None, math.inf
        self.lost = False
        self.zombie = False  # registered, but not listening
        self.connected = False  # its runner has a session with GitHub
        self.silent_until = 0.0  # its agent cannot reach the operator
        self.job = self.job_started_at = self.job_ended_at = self.reported_at = None
        self.identified = False  # GitHub confirmed its job to the operator
        self.held_since, self.held_until = None, 0.0  # as the operator told its agent
        stored = {"uid": manifest["metadata"]["name"], "resourceVersion": "1"}
        self.patch({"metadata": stored | {"creationTimestamp": precise_timestamp(now)}})

    def patch(self, patch):
        """`parsed` and `runner` are what the operator reads from the pod."""
        self.body = merge_patch(self.body, patch)
        self.parsed = parse_pod(self.body)
        self.runner = self.parsed.runner

    @property
    def is_offline(self):
        return self.zombie or self.lost or not self.connected

    def then(self, step, at):
        self.next_step, self.due = step, at

    def show_unschedulable(self, message):
        self.patch({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}})

    def show_scheduled(self, node, now, mounted):
        conditions = [
            {"type": "PodScheduled", "status": "True", "lastTransitionTime": precise_timestamp(now)},
            {"type": "PodReadyToStartContainers", "status": str(mounted)},
        ]
        self.patch({"spec": {"nodeName": node}, "status": {"conditions": conditions}})

    def show_container(self, **state):
        self.patch({"status": {"containerStatuses": [{"name": names.RUNNER_CONTAINER, "state": state}]}})

    def show_exited(self, now):
        ended = {"exitCode": 0, "finishedAt": precise_timestamp(now)}
        report = FinalReport(had_job=self.job is not None).model_dump_json()
        agent = {"name": names.AGENT_CONTAINER, "state": {"terminated": ended | {"message": report}}}
        runner = {"name": names.RUNNER_CONTAINER, "state": {"terminated": ended}}
        self.patch({"status": {"phase": "Succeeded", "initContainerStatuses": [agent], "containerStatuses": [runner]}})

    def show_deleted(self, at):
        self.patch({"metadata": {"deletionTimestamp": precise_timestamp(at)}})
