"""`warmforge operator`, `crds` and `drain`: running, installing and removing the operator."""

from enum import StrEnum
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated

import typer

from warmforge.api.names import DEFAULT_DOCKER_IMAGE, OFFICIAL_RUNNER_IMAGE
from warmforge.cli.common import Kubeconfig, KubeContext, Namespace, duration, fail, with_cluster
from warmforge.clock import Clock

if TYPE_CHECKING:
    from warmforge.cluster.client import Cluster


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


class PullPolicy(StrEnum):
    ALWAYS = "Always"
    IF_NOT_PRESENT = "IfNotPresent"
    NEVER = "Never"


def operator(
    namespace: Namespace = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port for POST /webhook and GET /healthz.")] = 8080,
    agent_port: Annotated[
        int | None,
        typer.Option(
            min=1, max=65535, help="The TLS port that the agents in runner pods call. Default: --port plus 1."
        ),
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port for GET /metrics. Default: none.")
    ] = None,
    agent_url: Annotated[
        str | None, typer.Option(help="The URL at which pods reach --agent-port. Default: this machine's address.")
    ] = None,
    image: Annotated[
        str | None, typer.Option(help="Warmforge's image, for the agents. Default: warmforge:VERSION.")
    ] = None,
    image_pull_policy: Annotated[PullPolicy | None, typer.Option(help="The pull policy for --image.")] = None,
    image_pull_secret: Annotated[
        list[str] | None, typer.Option(help="A pull secret for runner pods; may be repeated.")
    ] = None,
    runner_image: Annotated[
        str, typer.Option(help="The official runner's image, or a mirror of it.")
    ] = OFFICIAL_RUNNER_IMAGE,
    docker_image: Annotated[
        str, typer.Option(help="The Docker daemon's image, for Docker pools.")
    ] = DEFAULT_DOCKER_IMAGE,
    cache_url: Annotated[
        str | None, typer.Option(help="The URL at which pods reach the shared cache. Default: no shared cache.")
    ] = None,
    pin_cache: Annotated[
        bool,
        typer.Option(
            "--pin-cache",
            help="Make agents pin the shared cache's certificate. --cache-url must point at the cache's --tls-port.",
        ),
    ] = False,
    pod_name: Annotated[
        str | None,
        typer.Option(help="The name of the operator's own pod, which is labelled while this replica is active."),
    ] = None,
    log_level: Annotated[LogLevel, typer.Option(help="How much to log.")] = LogLevel.INFO,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Run the operator for one namespace, in a pod or from a kubeconfig."""
    if agent_url and not agent_url.startswith("https://"):
        fail("--agent-url must begin with https://, because agents send their token there.")
    if cache_url and not cache_url.startswith(("http://", "https://")):
        fail("--cache-url must be an address such as http://warmforge-cache:8090.")
    if pin_cache and not (cache_url or "").startswith("https://"):
        fail("--pin-cache needs a --cache-url such as https://warmforge-cache:8092.")
    agent_port = agent_port or port + 1
    if agent_port == port or agent_port > 65535:
        fail("--agent-port must be a port of its own, other than --port.")
    if metrics_port in (port, agent_port):
        fail("--metrics-port must be a port of its own, other than --port and --agent-port.")

    import asyncio
    import gc
    import signal

    from warmforge.controller.main import Operator, OperatorSettings
    from warmforge.telemetry import logs

    gc.freeze()  # what the imports made stays for good, so no collection need look at it again
    gc.set_threshold(10_000)  # at the default of 700, parsing one pod would start a collection
    logs.configure(log_level)
    settings = OperatorSettings(
        port=port,
        agent_port=agent_port,
        metrics_port=metrics_port,
        agent_url=agent_url and agent_url.rstrip("/"),
        image=image or f"warmforge:{version('warmforge')}",
        runner_image=runner_image,
        docker_image=docker_image,
        image_pull_policy=image_pull_policy and image_pull_policy.value,
        image_pull_secrets=tuple(image_pull_secret or ()),
        cache_url=cache_url and cache_url.rstrip("/"),
        pin_cache=pin_cache,
        pod_name=pod_name,
    )

    async def run(cluster: "Cluster") -> None:
        running = Operator(cluster, settings)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, running.stop.set)
        await running.run()

    with_cluster(run, namespace, kubeconfig, context)


def crds(
    apply: Annotated[
        bool, typer.Option("--apply", help="Install or upgrade the CRDs instead of printing them.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Print the CustomResourceDefinitions."""
    import yaml

    from warmforge.api.crds import definitions

    if not apply:
        typer.echo(yaml.safe_dump_all(definitions(), sort_keys=False, width=120), nl=False)
        return

    async def install(cluster: "Cluster") -> None:
        from warmforge.cluster.kinds import CRDS

        for definition in definitions():
            # With any other field manager, Helm 4 would refuse a later install of the chart with a conflict.
            await cluster.apply(CRDS, definition, manager="helm")
            typer.echo(f"Applied {definition['metadata']['name']}.")

    with_cluster(install, None, kubeconfig, context)


def drain(
    namespace: Namespace = None,
    timeout: Annotated[
        int, typer.Option(parser=duration, metavar="DURATION", help="How long to wait for running jobs.")
    ] = "4m",  # type: ignore[assignment]
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Stop all pools from taking jobs, and wait for running jobs to finish. Use it before removing the operator."""
    from warmforge.cluster import drain as draining

    with_cluster(lambda cluster: draining.drain(cluster, timeout, typer.echo, Clock()), namespace, kubeconfig, context)
