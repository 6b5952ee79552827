"""Stores the list of exposed nodes and volumes in a ConfigMap, which no node can edit."""

import hashlib
from typing import Literal

from pydantic import BaseModel, ValidationError

from warmforge.api import names
from warmforge.api.reasons import Reason
from warmforge.api.values import Json, parse_time
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster
from warmforge.cluster.nodes import read_node
from warmforge.controller.state.store import ClusterStore

NODE, VOLUME = "node.", "volume."
_LONGEST_KEY = 253


class ExposureEntry(BaseModel):
    version: Literal[1] = 1
    name: str
    uid: str = ""  # of a node: a new machine may get the name of an old one
    pools: list[str] = []  # the pools whose pods have used the node or volume


# By ConfigMap key. None stands for an entry that cannot be parsed: it still counts as exposed, and is never rewritten.
ExposureList = dict[str, ExposureEntry | None]


def key(kind: str, name: str) -> str:
    full = kind + name
    return full if len(full) <= _LONGEST_KEY else f"{full[:200]}_{hashlib.sha256(name.encode()).hexdigest()[:32]}"


async def read(cluster: Cluster) -> ExposureList | None:
    stored = await cluster.get(kinds.CONFIG_MAPS, names.EXPOSED)
    return (
        None if stored is None else {entry_key: _parse(text) for entry_key, text in (stored.get("data") or {}).items()}
    )


async def create(cluster: Cluster, entries: ExposureList) -> None:
    metadata = {"name": names.EXPOSED, "labels": {"app.kubernetes.io/managed-by": "warmforge"}}
    data = {entry_key: entry.model_dump_json() if entry else "" for entry_key, entry in entries.items()}
    await cluster.create(kinds.CONFIG_MAPS, {"metadata": metadata, "data": data})


async def change(cluster: Cluster, added: ExposureList, removed: list[str]) -> bool:
    """Patches single keys, so that an admin's edits to others survive. False if the ConfigMap is gone."""
    data = dict.fromkeys(removed) | {entry_key: entry.model_dump_json() for entry_key, entry in added.items() if entry}
    return await cluster.patch(kinds.CONFIG_MAPS, names.EXPOSED, {"data": data}) is not None


async def find_node(cluster: Cluster, name: str) -> Json | None:
    """Returns the node's metadata."""
    node = await read_node(cluster, name)
    return node["metadata"] if node else None


async def reconstruct(cluster: Cluster, store: ClusterStore) -> ExposureList:
    """Rebuilds a missing list. It assumes that every recorded Docker job and privileged pool ran untrusted code."""
    privileged = {pool.owner.name for pool in store.pools if pool.spec and pool.spec.privileged}
    volumes = {volume.name for volume in store.volumes if volume.pool in privileged}
    labelled = await cluster.items(kinds.NODES, f"{names.EXPOSED_NODE}={cluster.namespace}")  # by an earlier install
    nodes: dict[str, Json | None] = {node["metadata"]["name"]: node["metadata"] for node in labelled}
    entries: ExposureList = {
        key(NODE, name): ExposureEntry(name=name, uid=node["uid"]) for name, node in nodes.items() if node
    }
    records = await cluster.items(kinds.RECORDS)
    for record in sorted(records, key=lambda record: parse_time(record["metadata"]["creationTimestamp"])):
        status = record.get("status", {})
        name, refused = status.get("node"), any(c["reason"] == Reason.JOB_REFUSED for c in status.get("conditions", []))
        if not name:
            continue
        if had_docker := status.get("docker") and not refused:
            if name not in nodes:
                nodes[name] = await find_node(cluster, name)
            node = nodes[name]
            if node and parse_time(node["creationTimestamp"]) <= parse_time(record["metadata"]["creationTimestamp"]):
                entries.setdefault(key(NODE, name), ExposureEntry(name=name, uid=node["uid"]))
        if entry := entries.get(key(NODE, name)):
            entry.pools = sorted({*entry.pools, record["spec"]["pool"]})
        if had_docker or name in nodes:
            volumes.add(status.get("volume"))
    return entries | {
        key(VOLUME, v.name): ExposureEntry(name=v.name, pools=[v.pool]) for v in store.volumes if v.name in volumes
    }


def _parse(text: str) -> ExposureEntry | None:
    try:
        return ExposureEntry.model_validate_json(text)
    except ValidationError:
        return None
