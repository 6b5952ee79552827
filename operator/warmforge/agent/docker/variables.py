"""The variables that a container's processes gain. Whatever the command or the image has set stays, even if empty."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NEEDS_AGENT = re.compile(r"S?CCACHE_|CMAKE_\w+_LAUNCHER")
_OWN_CCACHE_SETUP = {"CCACHE_REMOTE_STORAGE", "CCACHE_SECONDARY_STORAGE", "CCACHE_PREFIX_CPP"}
_SCCACHE_SERVER = {"SCCACHE_SERVER_PORT", "SCCACHE_SERVER_UDS"}
_SCCACHE_PORTS = range(20000, 29000)  # below PyTorch's 29500 and the kernel's own choices
_NO_PROXY = ("no_proxy", "NO_PROXY")


@dataclass(frozen=True, slots=True)
class ContainerDefaults:
    variables: Mapping[str, str]
    path: list[str]  # folders that come first on PATH
    unproxied: str  # the agent's address if no_proxy must name it, or else empty


def as_map(variables: Iterable[str] | None) -> dict[str, str]:
    """`-e NAME` arrives without a value if the caller had none, and counts as unset."""
    return dict(variable.split("=", 1) for variable in variables or () if "=" in variable)


def additions(container: Json, step: Iterable[str], offer: ContainerDefaults, *, reaches_agent: bool) -> dict[str, str]:
    """`container` is as `docker inspect` shows it, and `step` is what a `docker exec` sets."""
    network = container["HostConfig"]["NetworkMode"].partition(":")[0]
    last = {variable.partition("=")[0]: variable for variable in [*(container["Config"]["Env"] or ()), *step]}
    given = as_map(last.values())
    added = {name: value for name, value in offer.variables.items() if name not in given}
    # A step may be handed the job's own variables, which are no setup of its own.
    if any(name in given and given[name] != offer.variables.get(name) for name in _OWN_CCACHE_SETUP):
        added = {name: value for name, value in added.items() if not name.startswith("CCACHE_")}
    if not reaches_agent:  # sccache fails a compile if it cannot reach its storage when it starts
        added = {name: value for name, value in added.items() if not _NEEDS_AGENT.match(name)}
    elif offer.unproxied:
        added |= _past_proxy(given, offer.unproxied)
    if network in ("host", "container") and not _SCCACHE_SERVER & given.keys():
        # On a shared loopback, the usual port may have a server that sees another container's files.
        added["SCCACHE_SERVER_PORT"] = str(_SCCACHE_PORTS[int(container["Id"], 16) % len(_SCCACHE_PORTS)])
    if offer.path and (path := given.get("PATH", "" if "PATH" in last else _USUAL_PATH)):
        added["PATH"] = ":".join([*offer.path, *(folder for folder in path.split(":") if folder not in offer.path)])
    return added


def _past_proxy(given: Mapping[str, str], address: str) -> dict[str, str]:
    """Tools differ in which spelling they prefer, so a new one beside the container's own could hide that."""
    lists = {name: given[name] for name in _NO_PROXY if given.get(name)} or dict.fromkeys(_NO_PROXY, "")
    return {
        name: f"{hosts},{address}" if hosts else address
        for name, hosts in lists.items()
        if hosts != "*" and address not in hosts.split(",")
    }
