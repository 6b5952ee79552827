"""Commands that get a person into a job's pod, under their own Kubernetes rights."""

import os
import shutil
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from warmforge.api import names
from warmforge.cli.common import (
    JobUrl,
    Kubeconfig,
    KubeContext,
    Namespace,
    duration,
    fail,
    kubectl_options,
    with_cluster,
)
from warmforge.diagnosis.jobs import JobAddress, parse_job_url, record_at
from warmforge.protocol.pod import TOOLS_DIR

if TYPE_CHECKING:
    from warmforge.api.values import Json
    from warmforge.cluster.client import Cluster


def hold(
    url: JobUrl,
    length: Annotated[
        int,
        typer.Option(
            "--for", parser=duration, metavar="DURATION", help="From the job's end, or from now; 24h at most."
        ),
    ] = "2h",  # type: ignore[assignment]
    release: Annotated[
        bool, typer.Option("--release", help="Let the pod end, also one that spec.debug holds.")
    ] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Keep a job's pod after the job, for `warmforge shell`. Needs the right to patch pods."""
    from warmforge.api.features import LONGEST_HOLD
    from warmforge.api.values import parse_time
    from warmforge.cluster.kinds import PODS

    address = parse_job_url(url)
    if length > LONGEST_HOLD:
        fail("--for may be 24h at most.")

    async def annotate(cluster: "Cluster") -> None:
        metadata = (await _live_pod(cluster, address))["metadata"]
        since = parse_time(metadata["annotations"].get(names.HELD_SINCE))
        so_far = max(0, round(time.time() - since)) if since else 0
        total = 0 if release else min(so_far + length, LONGEST_HOLD)
        await cluster.patch(PODS, metadata["name"], {"metadata": {"annotations": {names.HOLD_SECONDS: str(total)}}})
        stays = f"stays for {(total - so_far) / 60:.0f} minutes {'from now' if since else 'after its job'}"
        typer.echo(f"Pod {metadata['name']} {stays if total else 'ends as soon as its job has'}.")

    with_cluster(annotate, namespace, kubeconfig, context)


def shell(
    url: JobUrl,
    command: Annotated[list[str] | None, typer.Argument(help="After --, a command to run. Default: bash.")] = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Enter a running or held job's pod, in its workspace. Needs kubectl, and the right to exec in pods."""
    address, kubectl = parse_job_url(url), shutil.which("kubectl")
    if kubectl is None:
        fail("kubectl is not on PATH, and this command enters the pod with it. Install kubectl.")

    async def enter(cluster: "Cluster") -> None:
        pod = await _live_pod(cluster, address)
        options = kubectl_options(cluster.namespace, kubeconfig, context)
        options += ["--stdin", f"--tty={sys.stdin.isatty()}", f"--container={names.RUNNER_CONTAINER}"]
        inside = ["bash", f"{TOOLS_DIR}/shell.sh", *(command or [])]
        os.execv(kubectl, [kubectl, "exec", *options, pod["metadata"]["name"], "--", *inside])

    with_cluster(enter, namespace, kubeconfig, context)


async def _live_pod(cluster: "Cluster", address: JobAddress) -> "Json":
    from warmforge.cluster.kinds import PODS

    spec, _ = await record_at(cluster, address)
    pod = await cluster.get(PODS, spec.pod)
    containers = pod.get("status", {}).get("containerStatuses", []) if pod else []
    if pod is None or any(c["name"] == names.RUNNER_CONTAINER and "terminated" in c["state"] for c in containers):
        fail(
            f"The job's pod has ended. Re-run the job and use `warmforge hold` while it runs, or set debug.hold in "
            f"pool {spec.pool}. `warmforge repro` needs no pod."
        )
    return pod
