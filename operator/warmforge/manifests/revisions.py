"""Hashes of the settings that a pod was made from. A pod that has no job is replaced when one of them changes.

A setting that is in none of them, such as a price or a limit, takes effect without replacing a pod.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from typing import TypeVar, TypeVarTuple

from cachetools import FIFOCache

from warmforge.api.pool import Placement, PoolSpec
from warmforge.manifests.containers import Installation
from warmforge.manifests.owner import Owner

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def _remembered(function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Every round asks again for every pod. A spec cannot be hashed, but never changes, so its identity is the key."""
    results = FIFOCache[tuple[int, ...], tuple[T, object]](1024)

    def remembering(*arguments: *Arguments) -> T:
        key = tuple(map(id, arguments))
        if key not in results:
            results[key] = function(*arguments), arguments  # kept, so that no other object gets their ids
        return results[key][0]

    return remembering


@_remembered
def revision(owner: Owner, spec: PoolSpec, installation: Installation) -> str:
    """Of the settings that shape every pod of the pool."""
    settings = spec.model_dump(
        exclude={
            "labels": True,
            "default_labels": True,
            "placements": True,
            "gpu_check": {"min_driver_version"},
            "max_runners": True,
            "min_idle_runners": True,
            "cache": {"volume"},
            "container_jobs": {"images"},
            "debug": True,
            "budget": True,
            "schedules": True,
            "lost_job_reruns": True,
            "trust": {"events", "branches", "tags", "write_only"},
            "github": {"poll_interval", "repositories", "secret_name", "runner_group"},
        },
        exclude_defaults=True,
    )
    for section in ("cache", "trust", "gpu_check"):
        if not settings.get(section):  # it differs from its default only in excluded fields
            settings.pop(section, None)
    return _hash([owner.uid, settings, asdict(installation)])


def placement_revision(placement: Placement | None) -> str:
    """Of the settings that shape the pods of one placement."""
    return _hash([placement.node_selector, placement.tolerations] if placement else [])


@_remembered
def placement_revisions(spec: PoolSpec) -> set[tuple[str, str]]:
    """The name and the revision of each placement that a new pod could get."""
    return {(item.name, placement_revision(item)) for item in spec.placements} or {("", placement_revision(None))}


@_remembered
def registration_revision(pool_name: str, spec: PoolSpec) -> str:
    """Of the settings that are used only when a runner registers, and so do not concern a starting pod."""
    labels = sorted(label.lower() for label in spec.runner_labels(pool_name))
    return _hash([labels, spec.github.runner_group, spec.gpu_check.min_driver_version])


def _hash(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
