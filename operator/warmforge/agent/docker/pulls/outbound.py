"""Reaches a host as the daemon itself would have: directly, or through the proxy that its variables name.

scripts/docker-daemon.sh puts those variables into the password of our own address. So they come with each request,
however the daemon's container got them, and are stored nowhere.
"""

import asyncio
import base64
import ipaddress
from dataclasses import dataclass

from yarl import URL

CONNECT_SECONDS = 30


@dataclass(frozen=True, slots=True, repr=False)
class OutboundProxies:
    http: str = ""
    https: str = ""
    exceptions: str = ""  # no_proxy

    @classmethod
    def from_header(cls, authorization: str) -> "OutboundProxies | None":
        try:
            password = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")[2]
            http, https, exceptions = bytes.fromhex(password).decode().split("\n", 2)
        except ValueError:
            return None
        return cls(http, https, exceptions)

    def proxy_for(self, url: URL) -> URL | None:
        """Follows the rules of Go's `ProxyFromEnvironment`."""
        proxy, host = self.https if url.scheme == "https" else self.http, url.raw_host or ""
        rules = ["127.0.0.0/8", "::1", *(rule.strip() for rule in self.exceptions.lower().split(","))]
        if not proxy or host == "localhost" or any(_matches(rule, host, url.port) for rule in rules if rule):
            return None
        return URL(proxy if "://" in proxy else f"http://{proxy}")


def _matches(rule: str, host: str, port: int | None) -> bool:
    if rule == "*":
        return True
    name, colon, rule_port = rule.rpartition(":")
    if not colon or (":" in name and not name.endswith("]")):
        name, rule_port = rule, ""
    if rule_port and rule_port != str(port):
        return False
    try:
        network = ipaddress.ip_network(name.strip("[]"), strict=False)
    except ValueError:
        name = name.removeprefix("*") if name.startswith("*.") else name
        return host.endswith(name) if name.startswith(".") else host == name or host.endswith(f".{name}")
    try:
        return ipaddress.ip_address(host) in network
    except ValueError:
        return False


async def open_tunnel(url: URL, proxy: URL | None) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """A proxy's refusal is raised as OSError."""
    peer = proxy or url
    async with asyncio.timeout(CONNECT_SECONDS):
        reader, writer = await asyncio.open_connection(peer.raw_host, peer.port, happy_eyeballs_delay=0.3)
        if proxy is None:
            return reader, writer
        try:
            target = f"{url.host_subcomponent}:{url.port}"
            lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
            if proxy.user is not None:
                login = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
                lines.append(f"Proxy-Authorization: Basic {login}")
            writer.write("\r\n".join([*lines, "", ""]).encode())
            answer = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").splitlines()[0].partition(" ")[2]
            if not answer.startswith("200"):
                raise OSError(f"the proxy answered {answer}")
        except BaseException:
            writer.close()
            raise
        return reader, writer
