"""Reads the containers that only a container pool's pod has: the sidecar `job`, and the one that pulls ahead."""

from dataclasses import dataclass

from warmforge.api import names
from warmforge.api.values import Json, parse_time
from warmforge.controller.state.pod_causes import PULL_FAULTS
from warmforge.policy.job_container import ContainerExit, JobSidecar
from warmforge.protocol.pod import ENV_PREFETCH


@dataclass(frozen=True, slots=True)
class Prefetch:
    asked: str
    image: str  # differs from `asked` if an admission webhook rewrote it, for example to use a mirror
    fault: str  # the kubelet's message, if the pull failed


def read_sidecar(spec: Json, statuses: dict[str, Json]) -> JobSidecar:
    images = {container["name"]: container.get("image", "") for container in spec["initContainers"]}
    status = statuses.get(names.JOB_CONTAINER, {})
    state = status.get("state", {})
    ends = filter(None, (state.get("terminated"), status.get("lastState", {}).get("terminated")))
    return JobSidecar(
        image=images.get(names.JOB_CONTAINER, ""),
        container_id=status.get("containerID", ""),
        image_id=status.get("imageID", ""),
        running=bool(state.get("running")),
        started_at=parse_time((state.get("running") or state.get("terminated") or {}).get("startedAt")),
        exits=tuple(
            ContainerExit(
                end.get("containerID", ""), end["exitCode"], end.get("reason", ""), end.get("message", "").strip()
            )
            for end in ends
        ),
        agent_image=images[names.AGENT_CONTAINER],
        agent_image_id=statuses.get(names.AGENT_CONTAINER, {}).get("imageID", ""),
    )


def read_prefetch(spec: Json, status: Json) -> Prefetch | None:
    def ours(containers: list[Json]) -> Json:
        return next((container for container in containers if container["name"] == names.PREFETCH_CONTAINER), {})

    if not (container := ours(spec.get("ephemeralContainers", []))):
        return None
    waiting = ours(status.get("ephemeralContainerStatuses", [])).get("state", {}).get("waiting", {})
    fault = waiting.get("message") or waiting["reason"] if waiting.get("reason") in PULL_FAULTS else ""
    asked = (variable.get("value", "") for variable in container.get("env", []) if variable["name"] == ENV_PREFETCH)
    return Prefetch(next(asked, ""), container.get("image", ""), fault)
