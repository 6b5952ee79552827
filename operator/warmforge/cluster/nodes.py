"""Reads one node."""

from warmforge.api.values import Json
from warmforge.cluster.client import Cluster
from warmforge.cluster.kinds import NODES


async def read_node(cluster: Cluster, name: str) -> Json | None:
    """Uses a list call, because the operator has no `get` right on nodes."""
    found = [node async for page in cluster.pages(NODES, "", f"metadata.name={name}") for node in page["items"]]
    return found[0] if found else None
