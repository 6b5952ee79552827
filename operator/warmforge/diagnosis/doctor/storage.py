"""Whether a pool can get cache volumes."""

from warmforge.api.pool import CacheVolume
from warmforge.api.values import Json
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.controller.state.objects import PoolObject
from warmforge.diagnosis.doctor.findings import Result, Verdict, list_names
from warmforge.manifests.pool_objects import volume_claim

_DEFAULT_ANNOTATIONS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


async def volumes(cluster: Cluster, pool: PoolObject, volume: CacheVolume) -> Verdict:
    if not (volume.enabled and volume.max_count):
        return Result.OK, "The pool uses no cache volumes."
    classes = {found["metadata"]["name"]: found for found in await cluster.items(kinds.STORAGE_CLASSES)}
    name = volume.storage_class_name or _default(list(classes.values()))
    if name is None or name not in classes:
        missing = f"StorageClass {name} does not exist" if name else "The cluster has no default StorageClass"
        fix = f"Set cache.volume.storageClassName to one of: {list_names(classes)}." if classes else "Create one."
        return Result.FAILURE, f"{missing}, so pods get no cache volume. {fix}"
    try:
        await cluster.dry_run_create(kinds.CLAIMS, volume_claim(pool.owner.volume_name("doctor"), pool.owner, volume))
    except ClusterError as error:
        if not error.lacks_right:
            result = Result.WARNING if pool.status and pool.status.volumes else Result.FAILURE
            return result, f"A new volume would be refused: {error}. Allow it, or change cache.volume."
    if classes[name].get("volumeBindingMode") != "WaitForFirstConsumer":
        return Result.WARNING, (
            f"StorageClass {name} binds volumes immediately, so a volume can land in a zone without the pool's nodes. "
            "Name a class with volumeBindingMode: WaitForFirstConsumer in cache.volume.storageClassName."
        )
    return Result.OK, f"StorageClass {name} binds each volume where its pod runs."


def _default(classes: list[Json]) -> str | None:
    """If several classes are marked as the default, Kubernetes uses the newest."""
    marked = [
        one["metadata"]
        for one in classes
        if "true" in map(one["metadata"].get("annotations", {}).get, _DEFAULT_ANNOTATIONS)
    ]
    return max(marked, key=lambda metadata: metadata["creationTimestamp"])["name"] if marked else None
