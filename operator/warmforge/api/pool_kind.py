"""The kinds of pool, and what follows from each: who holds the GPUs, what is privileged, and who may run.

Other code asks these questions, and does not compare against a member. To add a kind, add a member here, select it in
`PoolSpec.kind`, and list the module that builds its containers in `manifests/kinds.py`.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from warmforge.api import names
from warmforge.api.values import Json
from warmforge.protocol.pod import ENV_CONTAINER_JOBS, ENV_DOCKER_BRIDGE


@dataclass(frozen=True, slots=True)
class _KindTraits:
    gpu_container: str
    step_container: str = names.RUNNER_CONTAINER
    marker: str | None = None  # a variable that only the agents of this kind have
    privileged: bool = False
    has_docker_daemon: bool = False


class PoolKind(Enum):
    PLAIN = _KindTraits(gpu_container=names.RUNNER_CONTAINER)
    CONTAINER = _KindTraits(
        gpu_container=names.JOB_CONTAINER, step_container=names.JOB_CONTAINER, marker=ENV_CONTAINER_JOBS
    )
    DOCKER = _KindTraits(
        gpu_container=names.DOCKER_CONTAINER, marker=ENV_DOCKER_BRIDGE, privileged=True, has_docker_daemon=True
    )

    @classmethod
    def of_pod(cls, pod_spec: Json) -> "PoolKind":
        """The kind that a pod was built as. Its pool may have been edited since."""
        agents = (c for c in pod_spec.get("initContainers", []) if c["name"] == names.AGENT_CONTAINER)
        variables = {variable["name"] for agent in agents for variable in agent.get("env", [])}
        return next((kind for kind in cls if kind.value.marker in variables), cls.PLAIN)

    @property
    def runner_holds_gpus(self) -> bool:
        """Whether the container `runner` requests the GPUs. If not, a sidecar of this kind does."""
        return self.value.gpu_container == names.RUNNER_CONTAINER

    @property
    def step_container(self) -> str:
        """The container in which steps run. It has the job's CPU, memory and disk."""
        return self.value.step_container

    @property
    def takes_job_image(self) -> bool:
        """Whether a container of the pod changes to the image in the job's `container:`, which every job must have."""
        return self.step_container != names.RUNNER_CONTAINER

    @property
    def privileged(self) -> bool:
        """Whether every pod of this kind is privileged. `PoolSpec.privileged` also looks at the `podTemplate`."""
        return self.value.privileged

    @property
    def has_docker_daemon(self) -> bool:
        """Whether jobs can use `docker` commands, `services:` and Docker actions."""
        return self.value.has_docker_daemon

    @property
    def refuses_forks_by_default(self) -> bool:
        """A privileged job can take over its node, so forks need an explicit `trust.allowForks: true`."""
        return self.privileged


def has_privileged_container(pod_spec: Any) -> bool:
    """Takes the spec of a pod or of a `podTemplate`."""
    try:
        containers = [*(pod_spec.get("initContainers") or ()), *(pod_spec.get("containers") or ())]
        return any((container.get("securityContext") or {}).get("privileged") for container in containers)
    except (AttributeError, TypeError):
        return False  # there is no template, or it is malformed and no pod is built from it
