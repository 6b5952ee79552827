"""The machine that a job gets: its resources, what tools are told of them, and which nodes it may use."""

import math
from collections.abc import Collection

from warmforge.api import names
from warmforge.api.pool import NVIDIA_GPU, PoolSpec, Resources
from warmforge.api.values import Json, amount
from warmforge.manifests.merge import PREFERRED, REQUIRED, merge
from warmforge.protocol import pod as layout

BYTES_PER_COMPILER = 1 << 30
MOST_SHUNNED_NODES = 200  # each is a line in every pod


def quantities(wanted: Resources) -> dict[str, str]:
    machine = {"cpu": wanted.cpu, "memory": wanted.memory, "ephemeral-storage": wanted.disk}
    return {resource: str(quantity) for resource, quantity in machine.items() if quantity}


def gpus(wanted: Resources) -> dict[str, str]:
    return {wanted.gpu_resource_name: str(wanted.gpu)} if wanted.gpu else {}


def gpu_tolerations(wanted: Resources) -> list[Json]:
    key = NVIDIA_GPU if wanted.has_nvidia_gpus else wanted.gpu_resource_name  # nodes with MIG have the usual taint
    return [{"key": key, "operator": "Exists", "effect": "NoSchedule"}] if wanted.gpu else []


def gpu_environment(spec: PoolSpec) -> dict[str, str]:
    """For the container that asks for the GPUs."""
    if not spec.resources.has_nvidia_gpus:
        # CUDA images ask for every GPU on the node, and NVIDIA's runtime obliges a container that was granted none.
        return {"NVIDIA_VISIBLE_DEVICES": "void"}
    return {layout.ENV_GPU_CHECK: "1"} if spec.gpu_check.enabled else {}


def environment_without_gpus(spec: PoolSpec) -> dict[str, str]:
    """For the container `runner`, when a sidecar requests the GPUs.

    A privileged pod has its node to itself, so its steps may see the node's GPUs where NVIDIA's runtime allows that.
    """
    return {"NVIDIA_VISIBLE_DEVICES": "all" if spec.kind.privileged and spec.resources.has_nvidia_gpus else "void"}


def size_environment(wanted: Resources) -> dict[str, int]:
    cores = math.ceil(amount(wanted.cpu))
    by_memory = max(1, int(amount(wanted.memory) // BYTES_PER_COMPILER)) if wanted.memory else 0
    return {layout.ENV_CPUS: cores, layout.ENV_MOST_COMPILERS: by_memory}


def shared_memory(wanted: Resources) -> Json:
    """It counts towards the job's memory as it fills. Without a limit it may grow to the node's."""
    return {"medium": "Memory"} | ({"sizeLimit": wanted.memory} if wanted.memory else {})


def avoiding(pod: Json, nodes: Collection[str]) -> Json:
    if not nodes:
        return pod
    others = _other_than(nodes)
    terms = _required(pod, "nodeAffinity").get("nodeSelectorTerms") or [{}]  # alternatives, so each gets the rule
    terms = [term | {"matchFields": [*term.get("matchFields", []), *others]} for term in terms]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    annotations = {names.AVOIDED_NODES: ",".join(sorted(nodes))}
    changed: Json = merge(pod, {"metadata": {"annotations": annotations}, "spec": {"affinity": affinity}})
    return changed


def preferring_others(pod: Json, nodes: Collection[str]) -> Json:
    if not nodes:
        return pod
    rule = {"weight": 100, "preference": {"matchFields": _other_than(nodes)[:MOST_SHUNNED_NODES]}}
    rules = [*(pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(PREFERRED) or ()), rule]
    changed: Json = merge(pod, {"spec": {"affinity": {"nodeAffinity": {PREFERRED: rules}}}})
    return changed


def alone_on_its_node(pod: Json) -> Json:
    """The scheduler applies a rule both ways: other runners keep away too, and so does this pod from the chart's.

    The rule for those is on them, and selects the label set here. With a second rule on this pod, Kubernetes 1.34 would
    take up to five minutes to see that a node has become free.
    """
    any_runner = {
        "labelSelector": {"matchExpressions": [{"key": names.STATE, "operator": "Exists"}]},
        "namespaceSelector": {},
        "topologyKey": "kubernetes.io/hostname",
    }
    affinity = {"podAntiAffinity": {REQUIRED: [*_required(pod, "podAntiAffinity"), any_runner]}}
    changed: Json = merge(pod, {"metadata": {"labels": {names.PRIVILEGED: "true"}}, "spec": {"affinity": affinity}})
    return changed


def _other_than(nodes: Collection[str]) -> list[Json]:
    """A rule on a field takes one value."""
    return [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in sorted(nodes)]


def _required(pod: Json, kind: str) -> Json:
    found: Json = pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, {})
    return found
