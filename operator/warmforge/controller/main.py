"""Starts the operator's parts, and stops them all when one stops."""

import asyncio
import secrets
import socket
from contextlib import AsyncExitStack
from dataclasses import dataclass
from urllib.parse import urlsplit

import structlog

from warmforge.api import names
from warmforge.clock import Clock
from warmforge.cluster import kinds
from warmforge.cluster.client import Cluster, ClusterError
from warmforge.cluster.lease import Lease
from warmforge.controller.context import Context
from warmforge.controller.jobs.records import Records
from warmforge.controller.loop import Loop
from warmforge.controller.runners.agents import Agents
from warmforge.controller.runners.grants import Grants, load_or_create_key
from warmforge.controller.state import watches
from warmforge.controller.status.metrics import metrics_app
from warmforge.manifests.containers import Installation
from warmforge.queue.connections import GitHubConnections
from warmforge.server import tls
from warmforge.server.agents import agent_app
from warmforge.server.authentication import PodAuthenticator
from warmforge.server.listener import serving
from warmforge.server.webhook import public_app

log = structlog.get_logger(__name__)


@dataclass(frozen=True, slots=True)
class Settings:
    port: int
    agent_port: int
    agent_url: str | None
    image: str
    runner_image: str
    image_pull_policy: str | None = None
    image_pull_secrets: tuple[str, ...] = ()
    docker_image: str = names.DEFAULT_DOCKER_IMAGE
    metrics_port: int | None = None
    cache_url: str | None = None
    pin_cache: bool = False
    pod_name: str | None = None  # this operator's own pod


class _Stopped(Exception):
    """Ends a task group."""


class Operator:
    def __init__(self, cluster: Cluster, settings: Settings, clock: Clock | None = None) -> None:
        self.stop = asyncio.Event()
        self._cluster, self._settings, self._clock = cluster, settings, clock or Clock()
        self._sources: GitHubConnections | None = None

    async def run(self) -> None:
        await self._require_crds()
        await self._label(self._settings.pod_name, leader=False)  # left over if only the container restarted
        lease = Lease(
            self._cluster, self._settings.pod_name or f"{socket.gethostname()}-{secrets.token_hex(4)}", self._clock
        )
        async with serving(public_app(lambda: self._sources, self._note_refused_webhook), self._settings.port):
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._lead(lease, tasks))
                    await self.stop.wait()
                    raise _Stopped
            except* _Stopped:
                log.info("stopping; runner pods carry on")
        if self._sources is not None:
            await lease.release()

    async def _lead(self, lease: Lease, tasks: asyncio.TaskGroup) -> None:
        await lease.acquire()
        tasks.create_task(lease.hold())
        cluster, settings = self._cluster, self._settings
        identity = await tls.load_or_create(cluster)
        installation = Installation(
            agent_image=settings.image,
            runner_image=settings.runner_image,
            operator_url=settings.agent_url or f"https://{_address_towards(cluster)}:{settings.agent_port}",
            operator_certificate=identity.certificate,
            image_pull_policy=settings.image_pull_policy,
            image_pull_secrets=settings.image_pull_secrets,
            docker_image=settings.docker_image,
            forbidden_port=settings.port,
        )
        context = Context(cluster, installation, self._clock, tasks)
        grants = None
        if settings.cache_url:
            grants = Grants(context.store, settings.cache_url, await load_or_create_key(cluster), settings.pin_cache)
        records = Records(context)
        loop = Loop(context, records)
        await context.store.relist()  # the first plan must see every pod
        await context.usage.load({pod.runner.name for pod in context.store.pods})
        await context.exposure.load()
        loop.connect()
        self._sources = context.sources
        agents = agent_app(Agents(context, records, grants), PodAuthenticator(cluster, self._clock))
        async with AsyncExitStack() as servers:
            if settings.metrics_port:
                await servers.enter_async_context(serving(metrics_app(context), settings.metrics_port))
            await servers.enter_async_context(serving(agents, settings.agent_port, identity.server_context()))
            await self._take_traffic()
            tasks.create_task(loop.run())
            tasks.create_task(watches.keep_relisting(context.store))
            log.info("active", namespace=cluster.namespace, port=settings.port, agent_url=installation.operator_url)
            await watches.watch(context.store, cluster, self.stop)
        self.stop.set()

    def _note_refused_webhook(self) -> None:
        if self._sources:
            self._sources.refused_webhook_at = self._clock()

    async def _require_crds(self) -> None:
        for kind in (kinds.POOLS, kinds.RECORDS):
            try:
                await anext(self._cluster.pages(kind, "warmforge.dev/probe"))
            except ClusterError as error:
                if error.status != 404:
                    raise
                message = f"The cluster does not know {kind.plural}. Install the CRDs: warmforge crds --apply"
                raise ClusterError(404, message) from None

    async def _take_traffic(self) -> None:
        """The chart's Service selects this label, so that a standby can be ready and still get no calls."""
        if self._settings.pod_name:
            for pod in await self._cluster.items(kinds.PODS, names.LEADER):
                await self._label(pod["metadata"]["name"], leader=False)
            await self._label(self._settings.pod_name, leader=True)

    async def _label(self, pod_name: str | None, *, leader: bool) -> None:
        if pod_name:
            await self._cluster.patch(
                kinds.PODS, pod_name, {"metadata": {"labels": {names.LEADER: "true" if leader else None}}}
            )


def _address_towards(cluster: Cluster) -> str:
    """This machine's address on the way to the API server: the best guess at where pods can reach it."""
    server = urlsplit(cluster.configuration.host)
    family, _, _, _, address = socket.getaddrinfo(server.hostname, server.port or 443, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)  # picks a route, and sends nothing
        own: str = probe.getsockname()[0]
    log.warning("no --agent-url was given, so pods will call this machine's address", address=own)
    return f"[{own}]" if family == socket.AF_INET6 else own
