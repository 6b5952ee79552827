"""Merging a pool's `podTemplate` onto the generated pod."""

from typing import Any

from warmforge.api import names
from warmforge.api.values import Json
from warmforge.protocol.pod import ENV_GITHUB, ENV_JOBS

_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}
_WHOLE_ITEMS = {"env", "volumes"}  # replaced and not merged: a variable or a volume has only one source
_APPENDED = {"tolerations"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
PRIVATE_VOLUMES = (names.CACHE_VOLUME, "warmforge-state", "warmforge-identity")


def merge(base: Any, patch: Any, field: str = "") -> Any:
    if isinstance(base, dict) and isinstance(patch, dict):
        merged = base | {key: merge(base.get(key), value, key) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(patch, list):
        if field in _APPENDED:
            return base + [item for item in patch if item not in base]
        if key := _MERGE_KEYS.get(field):
            items = {item[key]: item for item in base}
            for item in patch:
                items[item[key]] = item if field in _WHOLE_ITEMS else merge(items.get(item[key]), item)
            return list(items.values())
    return patch


def template_problem(template: Json | None) -> str | None:
    """Why a template is unusable: it is malformed, lets a job reach the agent, or lets a pod run a second job."""
    template = template or {}
    if unknown := sorted(set(template) - {"metadata", "spec"}):
        return f"podTemplate takes only `metadata` and `spec`; move `{unknown[0]}` under `spec`"
    if problem := _shape_problem(template, "podTemplate"):
        return problem
    spec = template.get("spec", {})
    for field in ("shareProcessNamespace", "hostPID", "hostNetwork"):
        if spec.get(field):
            return f"podTemplate.spec.{field} would let jobs reach an agent's credentials or cache; remove it"
    if not _is_affinity(spec.get("affinity", {})):
        return "podTemplate.spec.affinity is malformed; write it as in a pod"
    if spec.get("restartPolicy", "Never") != "Never":
        return "podTemplate.spec.restartPolicy must be Never, because a runner takes one job; remove it"
    if any(volume["name"] == names.CACHE_VOLUME for volume in spec.get("volumes", [])):
        return f"podTemplate may not define the volume {names.CACHE_VOLUME}; set cache.volume instead"
    for container in spec.get("containers", []) + spec.get("initContainers", []):
        if container["name"] == names.RUNNER_CONTAINER and {"command", "args"} & set(container):
            return "podTemplate may not set `command` or `args` of the container `runner`; use an init container"
        restarts = container.get("restartPolicy", "Never") != "Never" or container.get("restartPolicyRules")
        if container["name"] == names.RUNNER_CONTAINER and restarts:
            return "podTemplate may not restart the container `runner`, which takes one job; remove its restartPolicy"
        if ours := sorted({ENV_GITHUB, ENV_JOBS} & {variable["name"] for variable in container.get("env", [])}):
            return f"podTemplate may not set {ours[0]}, which the operator sets to recognize its own pods; remove it"
        private = [mount for mount in container.get("volumeMounts", []) if mount.get("name") in PRIVATE_VOLUMES]
        if private and container["name"] != names.AGENT_CONTAINER:
            return f"podTemplate mounts {private[0]['name']}, which only the agent may see; remove that mount"
    return None


def _is_affinity(affinity: Any) -> bool:
    """Checks only the parts that Warmforge adds rules to. The API server checks the rest."""
    try:
        nodes, pods = (affinity.get(kind, {}) for kind in ("nodeAffinity", "podAntiAffinity"))
        terms = nodes.get(REQUIRED, {}).get("nodeSelectorTerms", [])
        lists = pods.get(REQUIRED, []), nodes.get(PREFERRED) or [], *(term.get("matchFields", []) for term in terms)
        return all(isinstance(rules, list) for rules in lists)
    except (AttributeError, TypeError):
        return False


def _shape_problem(parent: Json, path: str) -> str | None:
    for field, value in parent.items():
        where = f"{path}.{field}"
        children = []
        if field in ("metadata", "spec", "labels", "annotations"):
            if not isinstance(value, dict):
                return f"{where} must be a map"
            children = [value] if field in ("metadata", "spec") else []
        elif key := _MERGE_KEYS.get(field):
            if not isinstance(value, list) or not all(
                isinstance(i, dict) and isinstance(i.get(key), str) for i in value
            ):
                return f"{where} must be a list, and each item needs a `{key}`"
            children = value
        for child in children:
            if problem := _shape_problem(child, where):
                return problem
    return None
