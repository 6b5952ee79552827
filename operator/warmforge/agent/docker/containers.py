"""What a new container gains. Whatever the request or its image has set stays, even if it is empty."""

import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from warmforge.protocol import pod

Json = dict[str, Any]

_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NEEDS_AGENT = re.compile(r"S?CCACHE_|CMAKE_\w+_LAUNCHER")
_CCACHE_STORAGE = {"CCACHE_REMOTE_STORAGE", "CCACHE_SECONDARY_STORAGE"}
_SCCACHE_SERVER = {"SCCACHE_SERVER_PORT", "SCCACHE_SERVER_UDS"}
_SCCACHE_PORTS = range(20000, 29000)  # below PyTorch's 29500 and the kernel's own choices
_OWN_LIMITS = ("NanoCpus", "CpuQuota", "CpusetCpus", "Memory")
_POOLS_SIZE = {"OMP_NUM_THREADS", "MAKEFLAGS", "CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS"}


@dataclass(frozen=True, slots=True)
class Offer:
    variables: Mapping[str, str]
    agent_address: str
    nano_cpus: int  # 0: no limit
    memory_bytes: int
    shared_memory_bytes: int


def as_map(variables: Iterable[str] | None) -> dict[str, str]:
    """`-e NAME` arrives without a value if the caller had none, and counts as unset."""
    return dict(variable.split("=", 1) for variable in variables or () if "=" in variable)


def equip(request: Json, image_variables: Iterable[str] | None, offer: Offer, *, reaches_agent: bool) -> Json:
    given = as_map(image_variables) | as_map(request.get("Env"))
    taken = given.keys() | (_CCACHE_STORAGE if _CCACHE_STORAGE & given.keys() else set())
    if any((request.get("HostConfig") or {}).get(limit) for limit in _OWN_LIMITS):
        taken |= _POOLS_SIZE
    # sccache fails a compile if it cannot reach its storage when it starts.
    added = {
        name: value
        for name, value in offer.variables.items()
        if name not in taken and (reaches_agent or not _NEEDS_AGENT.match(name))
    }
    network = (request.get("HostConfig") or {}).get("NetworkMode") or ""
    if (network == "host" or network.startswith("container:")) and not _SCCACHE_SERVER & given.keys():
        # On a shared loopback, the usual port may have a server that sees another container's files.
        added["SCCACHE_SERVER_PORT"] = str(random.choice(_SCCACHE_PORTS))
    path, tools = given.get("PATH", _USUAL_PATH), f"{pod.TOOLS_DIR}/bin"
    added["PATH"] = path if tools in path.split(":") else f"{path}:{tools}"
    added |= _past_proxy(given, offer.agent_address)
    return request | {
        "Env": _with(request.get("Env"), added),
        "HostConfig": _sized(_mounting(request.get("HostConfig") or {}), offer),
    }


def equip_exec(request: Json, offer: Offer) -> Json:
    """Each step of a `container:` job brings the workflow's own variables."""
    given = as_map(request.get("Env"))
    if not {"no_proxy", "NO_PROXY"} & given.keys():
        return request
    return request | {"Env": _with(request["Env"], _past_proxy(given, offer.agent_address))}


def _past_proxy(given: Mapping[str, str], address: str) -> dict[str, str]:
    """Tools differ in which spelling they read, so one that is missing starts as a copy of the other."""
    lists = {name: given.get(name, given.get(name.swapcase(), "")) for name in ("no_proxy", "NO_PROXY")}
    return {
        name: hosts if hosts == "*" or address in hosts.split(",") else f"{hosts},{address}".lstrip(",")
        for name, hosts in lists.items()
    }


def _with(variables: list[str] | None, changed: Mapping[str, str]) -> list[str]:
    kept = [variable for variable in variables or () if variable.partition("=")[0] not in changed]
    return kept + [f"{name}={value}" for name, value in changed.items()]


def _mounting(host: Json) -> Json:
    binds = host.get("Binds") or []
    targets = [bind.split(":")[1] for bind in binds if ":" in bind] + [
        m.get("Target") for m in host.get("Mounts") or ()
    ]
    ours = {pod.TOOLS_DIR: "ro", pod.DIRECTORIES_DIR: "rw"}
    return host | {"Binds": binds + [f"{path}:{path}:{mode}" for path, mode in ours.items() if path not in targets]}


def _sized(host: Json, offer: Offer) -> Json:
    sizes = {}
    if not host.get("ShmSize"):
        sizes["ShmSize"] = offer.shared_memory_bytes
    if not any(host.get(key) for key in ("NanoCpus", "CpuQuota", "CpuPeriod")):
        sizes["NanoCpus"] = offer.nano_cpus
    if not any(host.get(key) for key in ("Memory", "MemorySwap", "MemoryReservation")):
        sizes["Memory"] = offer.memory_bytes
    return host | {key: size for key, size in sizes.items() if size}
