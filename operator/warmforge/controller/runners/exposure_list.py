"""The stored list of exposed nodes and volumes. It is a ConfigMap, because a node can edit its Node and its pods."""

import hashlib
from typing import Literal

from pydantic import BaseModel, ValidationError

from warmforge.api import names
from warmforge.api.reasons import Reason
from warmforge.api.values import Json, parse_time
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster
from warmforge.controller.state.store import Store

NODE, VOLUME = "node.", "volume."
_LONGEST_KEY = 253


class Mark(BaseModel):
    version: Literal[1] = 1
    name: str
    uid: str = ""  # of a node: a new machine may get the name of an old one
    pools: list[str] = []  # whose pods have been there


Marks = dict[str, Mark | None]  # None cannot be read. It counts all the same, and is never rewritten.


def key(kind: str, name: str) -> str:
    whole = kind + name
    return whole if len(whole) <= _LONGEST_KEY else f"{whole[:200]}_{hashlib.sha256(name.encode()).hexdigest()[:32]}"


async def read(cluster: Cluster) -> Marks | None:
    stored = await cluster.get(kinds.CONFIG_MAPS, names.EXPOSED)
    return None if stored is None else {at: _parse(text) for at, text in (stored.get("data") or {}).items()}


async def create(cluster: Cluster, marks: Marks) -> None:
    metadata = {"name": names.EXPOSED, "labels": {"app.kubernetes.io/managed-by": "warmforge"}}
    data = {at: mark.model_dump_json() if mark else "" for at, mark in marks.items()}
    await cluster.create(kinds.CONFIG_MAPS, {"metadata": metadata, "data": data})


async def change(cluster: Cluster, added: Marks, removed: list[str]) -> bool:
    """Key by key, so that it undoes no edit of an admin's. False if the ConfigMap is gone."""
    data = dict.fromkeys(removed) | {at: mark.model_dump_json() for at, mark in added.items() if mark}
    return await cluster.patch(kinds.CONFIG_MAPS, names.EXPOSED, {"data": data}) is not None


async def find_node(cluster: Cluster, name: str) -> Json | None:
    """Its metadata. The operator may list nodes, and may not get one."""
    found = [node async for page in cluster.pages(kinds.NODES, "", f"metadata.name={name}") for node in page["items"]]
    return found[0]["metadata"] if found else None


async def reconstruct(cluster: Cluster, store: Store) -> Marks:
    """Without a list, every Docker job on record counts as untrusted, and so does every privileged pool's volume."""
    privileged = {pool.owner.name for pool in store.pools if pool.spec and pool.spec.privileged}
    volumes = {volume.name for volume in store.volumes if volume.pool in privileged}
    nodes: dict[str, Json | None] = {}
    marks: Marks = {}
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
                marks.setdefault(key(NODE, name), Mark(name=name, uid=node["uid"]))
        if mark := marks.get(key(NODE, name)):
            mark.pools = sorted({*mark.pools, record["spec"]["pool"]})
        if had_docker or name in nodes:
            volumes.add(status.get("volume"))
    return marks | {key(VOLUME, v.name): Mark(name=v.name, pools=[v.pool]) for v in store.volumes if v.name in volumes}


def _parse(text: str) -> Mark | None:
    try:
        return Mark.model_validate_json(text)
    except ValidationError:
        return None
