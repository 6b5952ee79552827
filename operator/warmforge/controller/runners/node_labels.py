"""Labels exposed nodes, so that the scheduler never puts the operator or the shared cache there.

The label's value is the namespace of the installation that set it. An installation removes only its own labels.
"""

from collections.abc import Mapping

from warmforge.api import names
from warmforge.api.values import Json
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.controller.runners.exposure_list import find_node


async def add(cluster: Cluster, node: Json) -> None:
    """`node` is the node's metadata."""
    if names.EXPOSED_NODE not in node.get("labels", {}):
        await _set(cluster, node, cluster.namespace)


async def reconcile(cluster: Cluster, exposed: Mapping[str, str]) -> None:
    """`exposed` has each exposed node's uid, by name. An empty uid stands for any node of that name."""
    labelled = {
        node["metadata"]["name"]: node["metadata"] for node in await cluster.items(kinds.NODES, names.EXPOSED_NODE)
    }
    failure = None
    stale = {name for name, node in labelled.items() if node["labels"][names.EXPOSED_NODE] == cluster.namespace}
    for name in [*exposed.keys() - labelled.keys(), *stale - exposed.keys()]:
        try:
            if name not in exposed:
                await _set(cluster, labelled[name], None)
            elif (found := await find_node(cluster, name)) and exposed[name] in ("", found["uid"]):
                await add(cluster, found)
        except ClusterError as error:  # one node that cannot be patched must not keep the others unlabelled
            failure = error
    if failure:
        raise failure


async def _set(cluster: Cluster, node: Json, value: str | None) -> None:
    await cluster.patch(
        kinds.NODES, node["name"], {"metadata": {"uid": node["uid"], "labels": {names.EXPOSED_NODE: value}}}
    )
