"""What the containers of a runner pod have in common."""

from collections.abc import Mapping
from dataclasses import dataclass

from warmforge.api.names import DEFAULT_DOCKER_IMAGE
from warmforge.api.values import Json
from warmforge.protocol import pod as layout

AGENT_UID = 65532
OFFICIAL_RUNNER_UID = 1001

RUNNER_FILES = {"name": "warmforge-runner", "mountPath": layout.RUNNER_DIR}
TOOLS = {"name": "warmforge-tools", "mountPath": layout.TOOLS_DIR}
DIRECTORIES = {"name": "warmforge-directories", "mountPath": layout.DIRECTORIES_DIR}
SHARED_MEMORY = {"name": "warmforge-shm", "mountPath": "/dev/shm"}
READ_ONLY = {"readOnly": True}


@dataclass(frozen=True, slots=True)
class Installation:
    """The operator's settings that are the same for every runner pod."""

    agent_image: str
    runner_image: str
    operator_url: str
    operator_certificate: str
    image_pull_policy: str | None = None
    image_pull_secrets: tuple[str, ...] = ()
    docker_image: str = DEFAULT_DOCKER_IMAGE
    forbidden_port: int | None = None  # a port on the host of `operator_url` that the NetworkPolicy blocks


def restricted(uid: int, *, read_only: bool = True) -> Json:
    return {
        "runAsNonRoot": True,
        "runAsUser": uid,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": read_only,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def for_jobs(is_restricted: bool) -> Json:
    """The security context of a container that runs a job's code."""
    if is_restricted:
        return restricted(OFFICIAL_RUNNER_UID, read_only=False)
    # Without raw sockets, a job cannot capture the token that the agent sends to the shared cache from the same pod.
    return {"capabilities": {"drop": ["NET_RAW"]}}


def variables(values: Mapping[str, object]) -> list[Json]:
    """A container's `env`, without the empty values. `$` is escaped, because Kubernetes would expand `$(NAME)`."""
    return [{"name": name, "value": str(value).replace("$", "$$")} for name, value in values.items() if value]


def own_sidecar(name: str, command: str, installation: Installation) -> Json:
    return {
        "name": name,
        "image": installation.agent_image,
        **({"imagePullPolicy": installation.image_pull_policy} if installation.image_pull_policy else {}),
        "command": [command],
        "restartPolicy": "Always",
        "securityContext": restricted(AGENT_UID),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def after_tools(command: str) -> str:
    """A script that waits for the agent's files, then runs `command`. A startup probe takes a second or more longer."""
    return f"until [ -e {layout.ENTRYPOINT} ]; do sleep 0.05; done\nexec {command}\n"
