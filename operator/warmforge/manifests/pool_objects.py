"""The objects that a pool owns besides pods: cache volume claims and a PodDisruptionBudget."""

from warmforge.api import names
from warmforge.api.pool import CacheVolume
from warmforge.api.values import Json
from warmforge.manifests.owner import Owner

# A PodDisruptionBudget for the pods of a custom resource supports only an integer minAvailable. A number that can never
# be reached protects every pod.
_MORE_THAN_ANY_POOL = 1_000_000


def volume_claim(name: str, owner: Owner, volume: CacheVolume) -> Json:
    # Not ReadWriteOncePod, which only CSI drivers offer; the agent locks the volume instead.
    spec: Json = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": volume.size}}}
    if volume.storage_class_name:
        spec["storageClassName"] = volume.storage_class_name
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": owner.metadata(name), "spec": spec}


def disruption_budget(owner: Owner) -> Json:
    """Blocks the eviction of every registered runner. The operator itself retires the idle ones."""
    registered = {"key": names.STATE, "operator": "In", "values": ["idle", "busy", "retiring"]}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": owner.metadata(f"{owner.name}-runners"),
        "spec": {
            "minAvailable": _MORE_THAN_ANY_POOL,
            "selector": {"matchLabels": {names.POOL: owner.name}, "matchExpressions": [registered]},
        },
    }
