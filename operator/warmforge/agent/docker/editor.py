"""Edits requests for new containers, commands and networks. If an edit fails, the request goes as it was."""

import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from warmforge.agent.docker import bazel, containers
from warmforge.agent.docker.containers import Json, Offer
from warmforge.agent.docker.daemon import Daemon
from warmforge.protocol import pod

_ROUTE = re.compile(r"(?:/v[0-9.]+)?/(?:(containers|networks)/create|containers/([^/?]+)/(start|exec))(?:\?.*)?")
_MTU = "com.docker.network.driver.mtu"


class Editor:
    def __init__(self, daemon: Daemon, folder: Path, environment: Mapping[str, str]) -> None:
        self._daemon, self._folder = daemon, folder
        self._nano_cpus = int(environment.get(pod.ENV_NANO_CPUS, 0))
        self._memory_bytes = int(environment.get(pod.ENV_MEMORY_BYTES, 0))

    def concerns(self, method: str, target: str) -> bool:
        return method == "POST" and _ROUTE.fullmatch(target) is not None

    def edit(self, target: str, body: bytes) -> bytes:
        route = _ROUTE.fullmatch(target)
        assert route is not None
        created, container, action = route.groups()
        try:
            if action == "start":
                self._configure_bazel(unquote(container))
                return body
            request = json.loads(body)
            if action == "exec":
                return json.dumps(containers.equip_exec(request, self._offer())).encode()
            return json.dumps(self._container(request) if created == "containers" else self._network(request)).encode()
        except Exception as error:
            print(f"Passing {target!r} on unchanged: {error!r}", file=sys.stderr)
            return body

    def _container(self, request: Json) -> Json:
        image = self._daemon.inspect("images", request["Image"])
        if image is None:
            return request  # the client pulls it, and asks again
        variables = (image.get("Config") or {}).get("Env")
        return containers.equip(request, variables, self._offer(), reaches_agent=self._reaches_agent(request))

    def _network(self, request: Json) -> Json:
        """The daemon's own MTU holds only for its default network."""
        if request.get("Driver") not in (None, "", "bridge"):
            return request
        usual = (self._daemon.inspect("networks", "bridge") or {})["Options"][_MTU]
        return request | {"Options": {_MTU: usual} | (request.get("Options") or {})}

    def _configure_bazel(self, name: str) -> None:
        container = self._daemon.inspect("containers", name)
        if container is not None and self._reaches_agent(container):
            bazel.configure(self._daemon, container, self._folder)

    def _reaches_agent(self, container: Json) -> bool:
        mode = (container.get("HostConfig") or {}).get("NetworkMode") or "default"
        if mode.startswith("container:"):
            other = self._daemon.inspect("containers", mode.partition(":")[2])
            return other is not None and self._reaches_agent(other)
        if mode == "none" or container.get("NetworkDisabled"):
            return False
        return mode in ("default", "bridge", "host") or not (self._daemon.inspect("networks", mode) or {}).get(
            "Internal"
        )

    def _offer(self) -> Offer:
        """The entrypoint writes these files, so that containers get what the job's own steps get."""
        half_the_node = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        return Offer(
            variables=containers.as_map((self._folder / "container.env").read_text().split("\0")),
            agent_address=(self._folder / "agent-address").read_text(),
            nano_cpus=self._nano_cpus,
            memory_bytes=self._memory_bytes,
            shared_memory_bytes=self._memory_bytes or half_the_node,
        )
