"""Decides whether we look into the daemon's connections to a host, and with what trust in its certificate.

We do so only after the host has answered us as a registry. So whatever we cannot do, such as present a client
certificate, leaves the daemon with a connection of its own.
"""

import asyncio
import contextlib
import hashlib
import ipaddress
import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from cachetools import LRUCache
from yarl import URL

from warmforge.agent.docker.pulls.outbound import OutboundProxies

_PROBE_SECONDS = 10
_MOST_HOSTS = 256
_OWN_SETUP = "own-setup"  # scripts/docker-daemon.sh leaves this file in place of a client's key

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class RegistryHost(NamedTuple):
    origin: URL
    tls: ssl.SSLContext | bool  # False accepts any certificate
    # Who vouches for this host's blobs: its address, and the roots that confirm the address. None for a registry
    # inside this pod, whose address means another registry in every pod.
    source: str | None


class RegistryHosts:
    def __init__(self, trust: Path, session: aiohttp.ClientSession, daemon_info: Callable[[], dict[str, Any]]) -> None:
        """`trust` has copies of the daemon's roots and of its certs.d."""
        self._trust, self._session, self._daemon_info = trust, session, daemon_info
        self._known: LRUCache[URL, RegistryHost | None] = LRUCache(_MOST_HOSTS)
        self._contexts: LRUCache[bytes, tuple[ssl.SSLContext, str]] = LRUCache(16)

    async def over_http(self, origin: URL) -> RegistryHost:
        if (known := self._known.get(origin)) is None:
            known = self._known[origin] = RegistryHost(origin, True, await _source(origin, "unverified"))
        return known

    async def over_tls(self, origin: URL, proxies: OutboundProxies) -> RegistryHost | None:
        if origin not in self._known:
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    self._known[origin] = await self._examine(origin, proxies)
            except aiohttp.ClientSSLError:
                self._known[origin] = None
            except (aiohttp.ClientError, OSError, ValueError, KeyError):
                return None  # it may answer the next time
        return self._known[origin]

    def _roots(self, origin: URL) -> tuple[ssl.SSLContext, str]:
        """What the daemon trusts for this host, and a hash of that."""
        own = b"".join(file.read_bytes() + b"\n" for file in sorted(self._folder_of(origin).glob("*.crt")))
        if own not in self._contexts:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.hostname_checks_common_name = False  # these two are as in Go
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            roots = (self._trust / "roots.pem").read_bytes() + b"\n" + own
            if b"CERTIFICATE" in roots:
                context.load_verify_locations(cadata=roots.decode("ascii", "ignore"))
            self._contexts[own] = context, hashlib.sha256(roots).hexdigest()
        return self._contexts[own]

    async def is_insecure(self, origin: URL) -> bool:
        """Whether the daemon's `insecure-registries` covers the host."""
        config = (await asyncio.to_thread(self._daemon_info))["RegistryConfig"]
        if named := (config["IndexConfigs"] or {}).get(origin.host_port_subcomponent):
            return not named["Secure"]
        networks = [ipaddress.ip_network(text, strict=False) for text in config["InsecureRegistryCIDRs"] or ()]
        return any(address in network for address in await _addresses(origin) for network in networks)

    async def _examine(self, origin: URL, proxies: OutboundProxies) -> RegistryHost | None:
        if (self._folder_of(origin) / _OWN_SETUP).exists():
            return None
        tls: ssl.SSLContext | bool
        tls, trust = self._roots(origin)
        try:
            is_registry = await self._is_registry(origin, tls, proxies)
        except aiohttp.ClientConnectorCertificateError:
            tls, trust = False, "unverified"
            is_registry = await self.is_insecure(origin) and await self._is_registry(origin, tls, proxies)
        return RegistryHost(origin, tls, await _source(origin, trust)) if is_registry else None

    async def _is_registry(self, origin: URL, tls: ssl.SSLContext | bool, proxies: OutboundProxies) -> bool:
        url, proxy = origin.with_path("/v2/"), proxies.proxy_for(origin)
        async with self._session.get(url, ssl=tls, proxy=proxy, allow_redirects=False) as answer:
            if answer.status == 429 or answer.status >= 500:
                answer.raise_for_status()
            says_so = "Docker-Distribution-Api-Version" in answer.headers or answer.content_type == "application/json"
            return answer.status == 401 or (answer.status == 200 and says_so)

    def _folder_of(self, origin: URL) -> Path:
        with_port = self._trust / "certs.d" / f"{origin.host_subcomponent}:{origin.port}"
        return with_port if with_port.exists() else with_port.with_name(str(origin.host_port_subcomponent))


async def _source(origin: URL, trust: str) -> str | None:
    return None if any(map(_is_in_pod, await _addresses(origin))) else f"{origin} {trust}"


async def _addresses(origin: URL) -> list[Address]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(origin.raw_host, None, type=socket.SOCK_STREAM)
    except OSError:
        return []  # only the pool's proxy may know the name
    return [ipaddress.ip_address(address[0]) for *_, address in found]


def _is_in_pod(address: Address) -> bool:
    """Whether the address is the pod's own, or on one of Docker's networks."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), 1))  # sends nothing, but picks the route
        if address.is_loopback or ipaddress.ip_address(probe.getsockname()[0]) == address:
            return True
    for route in Path("/proc/net/route").read_text().splitlines()[1:]:
        interface, destination, *_, mask, _, _, _ = route.split()
        is_dockers = address.version == 4 and interface.startswith(("docker", "br-"))
        if is_dockers and int.from_bytes(address.packed, sys.byteorder) & int(mask, 16) == int(destination, 16):
            return True
    return False
