"""Works out which environment variables to add to a container's processes.

A variable that the docker command or the image has set keeps its value, even an empty one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from warmforge.protocol.tools import TOOLS

Json = dict[str, Any]

_DOCKERS_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NO_PROXY = ("no_proxy", "NO_PROXY")


@dataclass(frozen=True, slots=True)
class ContainerDefaults:
    """What the entrypoint set up for the job's steps, and so what each container should get."""

    variables: Mapping[str, str]
    path: list[str]  # folders that come first on PATH
    unproxied: str  # the agent's address if no_proxy must name it, or else empty


def as_map(variables: Iterable[str] | None) -> dict[str, str]:
    """Parses `NAME=value` strings. A bare `NAME`, from `-e NAME` where the caller had no value, counts as unset."""
    return dict(variable.split("=", 1) for variable in variables or () if "=" in variable)


def additions(
    container: Json, step: Iterable[str], defaults: ContainerDefaults, *, reaches_agent: bool
) -> dict[str, str]:
    """`container` is as `docker inspect` shows it, and `step` has the variables that a `docker exec` sets."""
    last = {variable.partition("=")[0]: variable for variable in [*(container["Config"]["Env"] or ()), *step]}
    given = as_map(last.values())
    omitted = given.keys() | _unwanted_tool_variables(given, defaults, reaches_agent)
    added = {name: value for name, value in defaults.variables.items() if name not in omitted}
    if reaches_agent and defaults.unproxied:
        added |= _with_no_proxy_for(defaults.unproxied, given)
    added |= _server_ports(container, given)
    if defaults.path and (path := given.get("PATH", "" if "PATH" in last else _DOCKERS_DEFAULT_PATH)):
        others = (folder for folder in path.split(":") if folder not in defaults.path)
        added["PATH"] = ":".join([*defaults.path, *others])
    return added


def _unwanted_tool_variables(given: Mapping[str, str], defaults: ContainerDefaults, reaches_agent: bool) -> set[str]:
    unwanted: set[str] = set()
    for group in (group for tool in TOOLS for group in tool.environment):
        # A step may pass on the job's own value, as with `-e CCACHE_REMOTE_STORAGE`. That is not a setup of its own.
        has_own_setup = any(name in given and given[name] != defaults.variables.get(name) for name in group.unless_set)
        # An unreachable cache can do harm: sccache, for one, fails the compile.
        if has_own_setup or not reaches_agent:
            unwanted.update(variable.name for variable in group.variables)
    return unwanted


def _server_ports(container: Json, given: Mapping[str, str]) -> dict[str, str]:
    """On a shared loopback, a tool's default port may belong to a server that sees another container's files."""
    if container["HostConfig"]["NetworkMode"].partition(":")[0] not in ("host", "container"):
        return {}
    return {
        server.port_variable: str(server.ports[int(container["Id"], 16) % len(server.ports)])
        for server in (tool.server for tool in TOOLS)
        if server and not given.keys() & {server.port_variable, server.socket_variable}
    }


def _with_no_proxy_for(address: str, given: Mapping[str, str]) -> dict[str, str]:
    """Extends the spellings that are set. Adding the other spelling could hide the container's own list from a tool."""
    lists = {name: given[name] for name in _NO_PROXY if given.get(name)} or dict.fromkeys(_NO_PROXY, "")
    return {
        name: f"{hosts},{address}" if hosts else address
        for name, hosts in lists.items()
        if hosts != "*" and address not in hosts.split(",")
    }
