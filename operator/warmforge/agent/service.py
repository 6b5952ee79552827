"""Wires the agent's parts together, runs its tasks, and ends the process with a final report."""

import asyncio
import os
import signal
from collections.abc import Sequence
from typing import NoReturn

import structlog
import uvloop

from warmforge.agent.bridge import serve_containers
from warmforge.agent.client import OperatorClient
from warmforge.agent.containers.job_image import JobImage
from warmforge.agent.downloads.transfers import DownloadTransfers
from warmforge.agent.git.service import GitCache
from warmforge.agent.heartbeat import send_heartbeats
from warmforge.agent.hook_answers import HookAnswers
from warmforge.agent.job import PodJob
from warmforge.agent.kernels.routes import KernelRoutes
from warmforge.agent.layers import LayerService
from warmforge.agent.routes import AgentRoutes
from warmforge.agent.settings import AgentSettings
from warmforge.agent.shared_cache import SharedCacheLink
from warmforge.agent.state import StateFolder
from warmforge.agent.volume import MountedVolume
from warmforge.cache.client.builds import ONE_BUILD
from warmforge.cache.client.scratch import ScratchFiles
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.http.listener import http_server
from warmforge.cache.tools.routes import ToolRoutes
from warmforge.clock import Clock
from warmforge.tasks import start_task
from warmforge.telemetry import logs

_LAST_FLUSH_SECONDS = 2  # short, because the completed hook has normally waited for the uploads already

log = structlog.get_logger(__name__)


def run(settings: AgentSettings, stop_signals: Sequence[signal.Signals]) -> None:
    logs.configure()
    uvloop.run(_serve(settings, stop_signals))


async def _serve(settings: AgentSettings, stop_signals: Sequence[signal.Signals]) -> NoReturn:
    stopping = asyncio.Event()
    for number in stop_signals:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)

    clock = Clock()
    state = StateFolder(settings.state_dir)
    operator = OperatorClient(settings.operator_url, settings.operator_ca, settings.token_file)
    tiers = TieredCache(ScratchFiles(settings.state_dir / "spool"))
    shared = SharedCacheLink(tiers, settings.shared_answer_seconds)
    job = PodJob(settings, state, operator, shared, clock)
    volume = MountedVolume(settings, tiers)
    tool_routes = ToolRoutes(tiers, job.counts)
    hooks = HookAnswers(settings, job, volume, shared, tool_routes, clock)
    image = JobImage(job, state, clock)
    downloads, git = DownloadTransfers(settings, tiers, clock), GitCache(settings, tiers, clock)
    routes = AgentRoutes(settings, job, hooks, tool_routes, downloads, git, KernelRoutes(job, tiers), image, clock)
    server = http_server(routes.handle, "127.0.0.1", settings.port, ONE_BUILD)
    duties = [
        server.serve(),
        volume.open_and_maintain(job.reported),
        job.watch(),
        job.network.watch(job.reported),
        job.obtain_verdict(),
        image.obtain(),
        image.send_failure(),
        send_heartbeats(job, operator, settings.late_job_seconds, clock),
    ]
    if settings.docker_bridge:
        duties.append(serve_containers(routes.handle_container, settings.docker_bridge, settings.port))
        duties.append(LayerService(tiers, lambda: job.access).serve(settings.layers_dir))
    tasks = [start_task(duty) for duty in duties]
    for task in tasks:
        task.add_done_callback(lambda done: stopping.set() if _failure(done) else None)
    await stopping.wait()

    failures = [failure for task in tasks if (failure := _failure(task))]
    for failure in failures:
        log.error("the agent failed", exc_info=failure)
    try:
        job.look_for_worker()
        await shared.flush(_LAST_FLUSH_SECONDS)
        settings.termination_log.write_text(job.final_report(await volume.flush()).model_dump_json())
    except OSError as error:
        log.error("could not write the final report", error=str(error))
    finally:
        os._exit(1 if failures else 0)  # a normal exit would wait for open connections and blocked threads


def _failure(task: asyncio.Task[None]) -> BaseException | None:
    return task.exception() if task.done() and not task.cancelled() else None
