"""The runner pod: the agent as a sidecar, a copy of the official runner, and the job's own image."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass

from warmforge.api import names
from warmforge.api.pool import Placement, PoolSpec
from warmforge.api.target import git_server
from warmforge.api.values import Json, precise_timestamp
from warmforge.manifests import containers, kinds, machine, runner_copy
from warmforge.manifests.containers import (
    AGENT_UID,
    DIRECTORIES,
    READ_ONLY,
    RUNNER_FILES,
    SHARED_MEMORY,
    TOOLS,
    Installation,
)
from warmforge.manifests.merge import PRIVATE_VOLUMES, merge
from warmforge.manifests.owner import Owner
from warmforge.manifests.revisions import placement_revision, revision
from warmforge.protocol import pod as layout

_CACHE, _STATE, _IDENTITY = PRIVATE_VOLUMES

_CHECK_BASH = """\
command -v bash >/dev/null || {
  echo "The image has no bash, which the GitHub runner needs. Add it, or change spec.image." >/dev/termination-log
  exit 78
}
trap 'exit 143' TERM
"""


@dataclass(frozen=True, slots=True)
class Claim:
    name: str
    size_bytes: int


def runner_pod(
    name: str,
    owner: Owner,
    spec: PoolSpec,
    installation: Installation,
    *,
    placement: Placement | None,
    claim: Claim | None,
    now: float,
    avoided_nodes: Collection[str] = (),
    exposed_nodes: Collection[str] = (),
    restricted: bool = False,
) -> Json:
    secrets = [*installation.image_pull_secrets, *(secret.name for secret in spec.image_pull_secrets)]
    pod: Json = {
        "metadata": {
            "annotations": {
                "kubectl.kubernetes.io/default-container": names.RUNNER_CONTAINER,
                # Set from the start: an idle runner can be given a job at any moment.
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            }
        },
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # Without OnRootMismatch the kubelet would visit every cached file at each start.
            "securityContext": {"fsGroup": AGENT_UID, "fsGroupChangePolicy": "OnRootMismatch"},
            "imagePullSecrets": [{"name": secret} for secret in dict.fromkeys(secrets)],
            **({"serviceAccountName": spec.service_account_name} if spec.service_account_name else {}),
            "nodeSelector": {"kubernetes.io/arch": spec.architecture} if spec.architecture else {},
            "tolerations": machine.gpu_tolerations(spec.resources),
            # The agent comes first, so that it starts up while the runner is being copied.
            "initContainers": [_agent(spec, installation, claim), runner_copy.container(spec, installation)],
            "containers": [_runner(spec, installation, restricted)],
            "volumes": _volumes(spec, claim),
        },
    }
    pod = merge(pod, kinds.additions(spec, installation, restricted))
    pod = machine.avoiding(merge(pod, spec.pod_template or {}), avoided_nodes)
    if spec.privileged:
        pod = machine.alone_on_its_node(pod)
    if not spec.exposes_nodes:  # a pool that exposes nodes would otherwise spread over every clean node
        pod = machine.preferring_others(pod, exposed_nodes)
    if placement:
        pod = merge(pod, {"spec": {"nodeSelector": placement.node_selector, "tolerations": placement.tolerations}})
    annotations = {
        names.REVISION: revision(owner, spec, installation),
        names.PLACEMENT: placement.name if placement else "",
        names.PLACEMENT_REVISION: placement_revision(placement),
        names.GPU_COUNT: str(spec.resources.gpu),
        **({names.PRICE: str(placement.price_per_hour)} if placement and placement.price_per_hour is not None else {}),
        names.CREATED: precise_timestamp(now),
        names.STATE_SINCE: precise_timestamp(now),
    }
    metadata = merge(owner.metadata(name), {"labels": {names.STATE: "starting"}, "annotations": annotations})
    identified: Json = merge(pod, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata})
    return identified


def _agent(spec: PoolSpec, installation: Installation, claim: Claim | None) -> Json:
    directories = [path.rstrip("/") for path in spec.cache.directories]
    environment = {
        layout.ENV_OPERATOR_URL: installation.operator_url,
        layout.ENV_OPERATOR_CA: installation.operator_certificate,
        layout.ENV_GITHUB: json.dumps(asdict(spec.github.target)),
        layout.ENV_REQUIRE_VERDICT: int(spec.effective_trust.refuses_forks),
        layout.ENV_JOBS: "trusted" if spec.trust.refuse_untrusted else "any",
        layout.ENV_FORBIDDEN_PORT: installation.forbidden_port,
        layout.ENV_FORKS_NEED_POLICY: installation.forbidden_port and int(spec.forks_need_policy),
        layout.ENV_COMPILER_CACHE: spec.cache.compiler,
        layout.ENV_RELOCATABLE: int(spec.cache.relocatable),
        layout.ENV_GIT_SERVER: spec.cache.git and git_server(spec.github.url),
        layout.ENV_CACHE_BYTES: claim and claim.size_bytes,
        layout.ENV_CACHE_DIRECTORIES: directories and json.dumps(list(dict.fromkeys(directories))),
    }
    mounts = [
        TOOLS,
        RUNNER_FILES | READ_ONLY,
        DIRECTORIES,
        {"name": _STATE, "mountPath": layout.STATE_DIR},
        {"name": _IDENTITY, "mountPath": layout.TOKEN_DIR, "readOnly": True},
        *([{"name": _CACHE, "mountPath": layout.CACHE_DIR}] if claim else []),
    ]
    # No CPU limit: a throttled cache would slow down every compile.
    requests, limits = {"cpu": "40m", "memory": "112Mi"}, {"memory": "512Mi"}
    if spec.resources.disk:
        # The kubelet adds up the containers' limits. This extra amount keeps the agent's temporary files, the download
        # caches and git's objects from using up the job's share.
        extra = 5 + 10 * len(directories) + 10 * spec.cache.git
        requests["ephemeral-storage"], limits["ephemeral-storage"] = "64Mi", f"{extra}Gi"
    return containers.own_sidecar(names.AGENT_CONTAINER, layout.AGENT_COMMAND, installation) | {
        "env": containers.variables(environment),
        "resources": {"requests": requests, "limits": limits},
        "volumeMounts": mounts,
    }


def _runner(spec: PoolSpec, installation: Installation, restricted: bool) -> Json:
    quantities = {} if spec.kind.takes_job_image else machine.quantities(spec.resources)
    if spec.kind.runner_holds_gpus:
        quantities |= machine.gpus(spec.resources)
        gpu_environment = machine.gpu_environment(spec)
    else:
        gpu_environment = machine.environment_without_gpus(spec)
    environment = containers.variables(gpu_environment | machine.size_environment(spec.resources))
    start = _CHECK_BASH + runner_copy.waiting_script(spec) + containers.after_tools(f"bash {layout.ENTRYPOINT}")
    return {
        "name": names.RUNNER_CONTAINER,
        "image": spec.image or installation.runner_image,
        "command": ["/bin/sh", "-c", start],
        "workingDir": layout.RUNNER_DIR,
        "env": merge(environment, [variable.to_json() for variable in spec.env], "env"),
        "resources": {"requests": quantities, "limits": dict(quantities)},
        "securityContext": containers.for_jobs(restricted),
        "volumeMounts": [RUNNER_FILES, TOOLS | READ_ONLY, DIRECTORIES, SHARED_MEMORY],
    }


def _volumes(spec: PoolSpec, claim: Claim | None) -> list[Json]:
    token = {"audience": layout.TOKEN_AUDIENCE, "expirationSeconds": 3600, "path": "token"}
    return [
        *(
            {"name": name, "emptyDir": {}}
            for name in (RUNNER_FILES["name"], TOOLS["name"], DIRECTORIES["name"], _STATE)
        ),
        {"name": SHARED_MEMORY["name"], "emptyDir": machine.shared_memory(spec.resources)},
        {"name": _IDENTITY, "projected": {"sources": [{"serviceAccountToken": token}]}},
        *([{"name": _CACHE, "persistentVolumeClaim": {"claimName": claim.name}}] if claim else []),
    ]
