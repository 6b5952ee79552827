"""Trusted jobs on the real agent, with the integration tests' double of the operator."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandbox import tools
from tests.benchmarks.bench import Bench
from tests.benchmarks.servers import SharedCache
from tests.integration.agent_harness import MAIN, Operator, Pod
from warmforge.protocol import pod as layout
from warmforge.protocol.messages import JOB_PATH

VOLUME_BYTES = 50 << 30


class Jobs:
    def __init__(self, bench: Bench, agent_settings: Mapping[str, str] | None = None) -> None:
        self._folder = bench.folder
        self._operator = bench.cleanup.enter_context(contextlib.closing(Operator(bench.folder)))
        self._settings = {
            layout.ENV_CACHE_BYTES: str(VOLUME_BYTES),
            "WARMFORGE_AGENT_SCCACHE": str(tools.sccache()),
            "WARMFORGE_AGENT_KERNELS": "1",
            **(agent_settings or {}),
        }

    @contextlib.contextmanager
    def running(self, volume: Path, shared: SharedCache | None = None, **options: Any) -> Iterator[Pod]:
        """A new pod whose job has begun."""
        with self.ready(volume, shared, **options) as pod:
            pod.hook("STARTED")
            yield pod
            pod.hook("COMPLETED")  # waits for the uploads to the shared cache

    @contextlib.contextmanager
    def ready(
        self,
        volume: Path,
        shared: SharedCache | None = None,
        *,
        name: str = "pod",
        port: int = 0,
        job: Mapping[str, Any] | None = None,
        **image: str,
    ) -> Iterator[Pod]:
        """A new pod that has registered. Pods of one name have the same paths, as real pods do.

        `job` replaces fields of the operator's verdict.
        """
        verdict = {"access": MAIN, "explanation": "A benchmark."}
        if shared:
            verdict["grant"] = {"url": shared.url, "token": shared.token, "certificate": shared.certificate}
        self._operator.answers[JOB_PATH] = (200, {**verdict, **(job or {})})
        pod = Pod(self._folder / name, self._operator, volume, **self._settings)
        if port:
            pod.port, pod.agent_environment["WARMFORGE_AGENT_PORT"] = port, str(port)
        try:
            pod.start().register(**image)
            yield pod
            pod.report = pod.stop()
        finally:
            pod.kill()
            shutil.rmtree(pod.folder, ignore_errors=True)
