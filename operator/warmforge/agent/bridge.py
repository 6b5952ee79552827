"""Serves the cache to a Docker pool's containers, on the address of Docker's bridge.

scripts/docker-daemon.sh adds the firewall rule that keeps other pods from that address.
"""

import asyncio
import socket

from warmforge.cache.client.builds import ONE_BUILD
from warmforge.cache.http.listener import http_server
from warmforge.cache.http.rsgi import Application


async def serve_containers(application: Application, address: str, port: int) -> None:
    while not _is_ours(address):  # noqa: ASYNC110 - the daemon starts later, and makes the bridge
        await asyncio.sleep(0.1)
    await http_server(application, address, port, ONE_BUILD).serve()


def _is_ours(address: str) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return False
    return True
