"""Driving CMake through the compiler launcher inside a job, and reading the tool's own count of hits."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

from sandbox import tools
from sandbox.commands import run, wait_for
from tests.benchmarks.builds import Counts, step
from tests.integration.agent_harness import Pod
from tests.support.ports import free_port

_CMAKE = "cmake==3.31.6"


def build_tools_path() -> str:
    cmake = tools.unpacked_wheel(_CMAKE) / "cmake/data/bin"
    return f"{cmake}:{tools.debian_root('bench')}/usr/bin:/usr/bin:/bin"


class Tool(ABC):
    name: str

    def __init__(self, options: Sequence[str], target: str = "all") -> None:
        self._options = options
        self._target = target

    def image(self) -> dict[str, str]:
        """The job's environment before the entrypoint."""
        return {"PATH": build_tools_path(), "SCCACHE_SERVER_PORT": str(free_port())}

    def use_server(self, pod: Pod, server: str) -> None:
        """Points the tool at `server` instead of at the agent."""
        agent, settings = f"http://127.0.0.1:{pod.port}", pod.tools_dir / "settings.sh"
        settings.write_text(settings.read_text().replace(agent, server))
        pod.job_environment = {name: value.replace(agent, server) for name, value in pod.job_environment.items()}

    @abstractmethod
    def counts(self, pod: Pod) -> Counts: ...

    def prepare(self, pod: Pod) -> None:
        """Removes all outputs, and does whatever else is not to be timed."""
        if (pod.workspace / "build").exists():
            step(pod, "ninja", "-C", "build", "-t", "clean")
        else:
            step(pod, "cmake", "-S", ".", "-B", "build", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", *self._options)

    def build(self, pod: Pod) -> None:
        step(pod, "ninja", "-C", "build", f"-j{os.cpu_count()}", self._target)

    def stop(self, pod: Pod) -> None:  # noqa: B027 - ccache has no server
        """Ends what the tool left running."""


class Sccache(Tool):
    name = "sccache"

    def prepare(self, pod: Pod) -> None:
        super().prepare(pod)
        self.stop(pod)  # or the server's counts would include CMake's probes

    def counts(self, pod: Pod) -> Counts:
        def settled_counts() -> Counts | None:
            stats = json.loads(step(pod, "sccache", "--show-stats", "--stats-format", "json"))["stats"]
            counts = Counts(*(sum(stats[kind]["counts"].values()) for kind in ("cache_hits", "cache_misses")))
            return counts if stats["cache_writes"] + stats["cache_write_errors"] >= counts.misses else None

        return wait_for("sccache to finish its uploads", settled_counts)

    def stop(self, pod: Pod) -> None:
        run("sccache", "--stop-server", env=pod.job_environment, check=False)


class Ccache(Tool):
    name = "ccache"

    def prepare(self, pod: Pod) -> None:
        super().prepare(pod)
        step(pod, "ccache", "--zero-stats")

    def counts(self, pod: Pod) -> Counts:
        stats = json.loads(step(pod, "ccache", "--print-stats", "--format=json"))
        return Counts(stats["direct_cache_hit"] + stats["preprocessed_cache_hit"], stats["cache_miss"])
