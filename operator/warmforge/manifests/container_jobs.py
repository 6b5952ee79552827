"""What a container pool adds to its pods: the sidecar `job`, whose image the operator changes to the job's."""

import json
from dataclasses import asdict

from warmforge.api import names
from warmforge.api.pool import PoolSpec
from warmforge.api.values import Json, amount
from warmforge.manifests import containers, machine
from warmforge.manifests.containers import DIRECTORIES, READ_ONLY, RUNNER_FILES, SHARED_MEMORY, TOOLS, Installation
from warmforge.manifests.merge import merge
from warmforge.protocol import pod as layout
from warmforge.protocol.container_options import PoolOffer

# No CPU limit: the runner passes on every line of the job's log.
_RUNNER_RESOURCES = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "2Gi"}}
_CONTAINER_FILES = {"name": "warmforge-container", "mountPath": layout.CONTAINER_DIR}
# Where GitHub's runner expects its folders to be in a job's container.
_RUNNER_MOUNTS = [
    RUNNER_FILES | {"mountPath": "/__w", "subPath": "_work"},
    RUNNER_FILES | READ_ONLY | {"mountPath": "/__e", "subPath": "externals"},
    _CONTAINER_FILES | {"mountPath": "/github", "subPath": "github"},
]
# Sourced, because a second sh would lose the image's variables that have unusual names.
_START_JOB = f"""\
trap 'exit 0' TERM
until [ -e {layout.ENTRYPOINT} ]; do sleep 0.05; done
tools_dir={layout.TOOLS_DIR}
. {layout.TOOLS_DIR}/job-container.sh
"""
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


def offer(spec: PoolSpec) -> PoolOffer:
    """What the container hook and `lint` check a job's options against."""
    template = (spec.pod_template or {}).get("spec", {}).get("initContainers", [])
    mounts = [
        mount for each in template if each["name"] == names.JOB_CONTAINER for mount in each.get("volumeMounts", [])
    ]
    return PoolOffer(
        gpus=spec.resources.gpu,
        shared_memory_bytes=int(amount(spec.resources.memory)) or None,
        architecture=spec.architecture,
        mounts=[mount["mountPath"] for mount in mounts if "mountPath" in mount],
    )


def additions(spec: PoolSpec, installation: Installation, restricted: bool) -> Json:
    """A partial pod, to be merged onto a plain pool's pod."""
    marker = containers.variables({layout.ENV_CONTAINER_JOBS: 1})
    runner = {
        "name": names.RUNNER_CONTAINER,
        "image": installation.runner_image,
        "env": marker + containers.variables({layout.ENV_CONTAINER_OFFER: json.dumps(asdict(offer(spec)))}),
        "resources": _RUNNER_RESOURCES,
        "volumeMounts": [_CONTAINER_FILES],
    }
    return {
        "spec": {
            "initContainers": [{"name": names.AGENT_CONTAINER, "env": marker}, _job(spec, installation, restricted)],
            "containers": [runner],
            "volumes": [{"name": _CONTAINER_FILES["name"], "emptyDir": {}}],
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
        "command": ["/bin/sh", "-c", _START_JOB],
        "restartPolicy": "Always",
        "env": merge(environment, [variable.to_json() for variable in spec.env], "env"),
        "resources": {"requests": quantities, "limits": dict(quantities)},
        "securityContext": containers.for_jobs(restricted),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [TOOLS | READ_ONLY, DIRECTORIES, SHARED_MEMORY, _CONTAINER_FILES, *_RUNNER_MOUNTS],
    }


def prefetching(pod_uid: str, image: str) -> Json:
    """A patch for the pod's `ephemeralcontainers`, which makes its node pull an image without running any of it.

    Code from the image could forge the pod's first report. So the command is a folder, which no image can make
    executable. An ephemeral container that fails to start, or to pull, leaves its pod ready and lets it end.
    """
    container = {
        "name": names.PREFETCH_CONTAINER,
        "image": image,
        "imagePullPolicy": "Always",
        "command": ["/"],
        "workingDir": "/",
        "env": containers.variables({layout.ENV_PREFETCH: image, "NVIDIA_VISIBLE_DEVICES": "void"}),
        "securityContext": containers.restricted(containers.OFFICIAL_RUNNER_UID),
    }
    return {"metadata": {"uid": pod_uid}, "spec": {"ephemeralContainers": [container]}}
