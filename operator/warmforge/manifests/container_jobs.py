"""What a container pool adds to its pods: the sidecar `job`, whose image the operator changes to the job's."""

from warmforge.api import names
from warmforge.api.pool import PoolSpec
from warmforge.api.values import Json
from warmforge.manifests import containers, machine
from warmforge.manifests.containers import DIRECTORIES, READ_ONLY, RUNNER_FILES, SHARED_MEMORY, TOOLS, Installation
from warmforge.manifests.merge import merge
from warmforge.protocol import pod as layout

# No CPU limit: the runner passes on every line of the job's log.
_RUNNER_RESOURCES = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "2Gi"}}
# Where GitHub's runner expects its folders to be in a job's container.
_RUNNER_MOUNTS = [
    RUNNER_FILES | {"mountPath": "/__w", "subPath": "_work"},
    RUNNER_FILES | READ_ONLY | {"mountPath": "/__e", "subPath": "externals"},
]
_FIXED_FIELDS = ("image", "imagePullPolicy", "command", "args", "restartPolicy", "restartPolicyRules")


def settings_problem(spec: PoolSpec) -> str | None:
    template = (spec.pod_template or {}).get("spec", {})
    if not spec.container_jobs:
        return None
    if spec.docker.enabled:
        return "containerJobs and docker.enabled cannot both be set; make two pools"
    if any(container["name"] == names.JOB_CONTAINER for container in template.get("containers", [])):
        return "podTemplate lists `job` under `containers`; move it to `initContainers`"
    for container in template.get("initContainers", []):
        if container["name"] == names.JOB_CONTAINER and (fixed := [key for key in _FIXED_FIELDS if key in container]):
            return f"podTemplate may not set `{fixed[0]}` of the container `job`, which Warmforge manages; remove it"
    return None


def additions(spec: PoolSpec, installation: Installation, restricted: bool) -> Json:
    """A partial pod, to be merged onto a plain pool's pod."""
    marker = containers.variables({layout.ENV_CONTAINER_JOBS: 1})
    runner = {
        "name": names.RUNNER_CONTAINER,
        "image": installation.runner_image,
        "env": marker,
        "resources": _RUNNER_RESOURCES,
    }
    return {
        "spec": {
            "initContainers": [{"name": names.AGENT_CONTAINER, "env": marker}, _job(spec, installation, restricted)],
            "containers": [runner],
        }
    }


def _job(spec: PoolSpec, installation: Installation, restricted: bool) -> Json:
    """A sidecar, because after a failed pull an ordinary container is never started again."""
    quantities = machine.quantities(spec.resources) | machine.gpus(spec.resources)
    environment = containers.variables(machine.gpu_environment(spec) | machine.size_environment(spec.resources))
    return {
        "name": names.JOB_CONTAINER,
        "image": spec.image or installation.runner_image,
        # Otherwise a job could get a stale tag, or a private image that another pod left on the node.
        "imagePullPolicy": "Always",
        "command": ["/bin/sh", "-c", containers.after_tools(f"sh {layout.TOOLS_DIR}/job-container.sh")],
        "restartPolicy": "Always",
        "env": merge(environment, [variable.to_json() for variable in spec.env], "env"),
        "resources": {"requests": quantities, "limits": dict(quantities)},
        "securityContext": containers.for_jobs(restricted),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [RUNNER_FILES, TOOLS | READ_ONLY, DIRECTORIES, SHARED_MEMORY, *_RUNNER_MOUNTS],
    }
