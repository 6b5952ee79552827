"""Acts on the Docker requests that create or start a container, run a command in one, or create a network.

If anything here fails, the request goes to the daemon unchanged.
"""

import json
import re
import sys
from pathlib import Path, PurePath
from urllib.parse import unquote

from warmforge.agent.docker import bazel, gpus, variables
from warmforge.agent.docker.daemon import DockerDaemon
from warmforge.agent.docker.handover import RuncHandover
from warmforge.agent.docker.variables import ContainerDefaults, Json
from warmforge.protocol import pod

_ROUTE = re.compile(r"(?:/v[0-9.]+)?/(?:networks/create|containers/([^?]+)/(start|restart|exec))(?:\?.*)?")
_CREATE = re.compile(r"(?:/v[0-9.]+)?/containers/create(?:\?.*)?")
_MTU = "com.docker.network.driver.mtu"
_USUAL_MTU = "1500"


class RequestEditor:
    def __init__(self, daemon: DockerDaemon, folder: Path, *, has_gpus: bool = False) -> None:
        self._daemon, self._folder, self._has_gpus = daemon, folder, has_gpus

    def concerns(self, method: str, target: str) -> bool:
        return method == "POST" and bool(_ROUTE.fullmatch(target) or (self._has_gpus and _CREATE.fullmatch(target)))

    def edit(self, target: str, body: bytes) -> bytes:
        route = _ROUTE.fullmatch(target)
        try:
            if route is None:
                request = json.loads(body)
                return body if (edited := gpus.with_gpus(request)) is request else json.dumps(edited).encode()
            name, action = route.groups()
            if name is None:
                return self._edit_network(body)
            if (container := self._daemon.inspect("containers", unquote(name))) is None:
                return body
            if action == "exec":
                return self._edit_exec(container, body)
            self._prepare(container)
        except Exception as error:
            print(f"Passing {target!r} on unchanged: {error!r}", file=sys.stderr)
        return body

    def _prepare(self, container: Json) -> None:
        """Leaves a starting container's additions for the runc wrapper."""
        handover = RuncHandover(self._folder, container["Id"])
        hides_tools = any(PurePath(pod.TOOLS_DIR).is_relative_to(m["Destination"]) for m in container["Mounts"])
        if handover.is_complete or hides_tools:
            return
        try:
            if self._reaches_agent(container):
                bazel.configure(self._daemon, container, self._folder)
        finally:
            handover.complete(self._additions(container, []))

    def _edit_exec(self, container: Json, body: bytes) -> bytes:
        """Adds our variables to a `docker exec`, which would otherwise get only those that Docker knows of.

        This leaves no trace, because `docker inspect` never shows an exec's variables.
        """
        if not RuncHandover(self._folder, container["Id"]).was_taken:
            return body
        request = json.loads(body)
        key = _key(request, "Env")
        own = request.get(key) or []
        added = self._additions(container, own)
        kept = [variable for variable in own if variable.partition("=")[0] not in added]
        return json.dumps(request | {key: kept + [f"{name}={value}" for name, value in added.items()]}).encode()

    def _edit_network(self, body: bytes) -> bytes:
        """Gives a new bridge network the pod's MTU. The daemon's --mtu applies only to its default network."""
        request = json.loads(body)
        mtu = (self._daemon.inspect("networks", "bridge") or {})["Options"][_MTU]
        driver, template, key = (
            request.get(_key(request, "Driver")),
            _key(request, "ConfigFrom"),
            _key(request, "Options"),
        )
        if mtu == _USUAL_MTU or driver not in (None, "", "bridge") or any((request.get(template) or {}).values()):
            return body
        return json.dumps(request | {key: {_MTU: mtu} | (request.get(key) or {})}).encode()

    def _additions(self, container: Json, step: list[str]) -> dict[str, str]:
        """scripts/docker.sh writes these files, so that containers get what the job's own steps get."""
        defaults = ContainerDefaults(
            variables=variables.as_map((self._folder / "container.env").read_text().split("\0")),
            path=(self._folder / "container.path").read_text().split(),
            unproxied=(self._folder / "container.unproxied").read_text(),
        )
        return variables.additions(container, step, defaults, reaches_agent=self._reaches_agent(container))

    def _reaches_agent(self, container: Json) -> bool:
        kind, _, other_name = container["HostConfig"]["NetworkMode"].partition(":")
        if kind == "container" and other_name:
            other = self._daemon.inspect("containers", other_name)
            return other is not None and self._reaches_agent(other)
        names = container["NetworkSettings"]["Networks"] or ()
        networks = (self._daemon.inspect("networks", name) or {} for name in names)
        return not container["Config"].get("NetworkDisabled") and any(
            network.get("Driver") in ("bridge", "host") and not network["Internal"] for network in networks
        )


def _key(request: Json, name: str) -> str:
    """The request's own spelling of a field's name. The daemon ignores case, and the last duplicate wins."""
    return next((key for key in reversed(request) if key.lower() == name.lower()), name)
