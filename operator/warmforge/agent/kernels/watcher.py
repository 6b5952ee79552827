"""The watcher's main loop. scripts/kernels.sh starts it, and sends it a request before each step and after the last."""

import contextlib
import os
import queue
import sys
import threading
import time
import traceback
from collections import Counter
from typing import NoReturn

from warmforge.agent.kernels import jax_steps
from warmforge.agent.kernels.fingerprint import NotKept
from warmforge.agent.kernels.frameworks import (
    DriverCache,
    InductorGraphs,
    InductorKernels,
    JaxCache,
    JobPlaces,
    KernelCache,
    TritonCache,
    jax_variables,
)
from warmforge.agent.kernels.kept_folder import KeptFolder
from warmforge.agent.kernels.machine import has_nvidia_driver
from warmforge.agent.kernels.processes import FrameworkUse, ProcessScanner, read_environment
from warmforge.agent.kernels.store import KernelStore

_SCAN_SECONDS = 0.1  # importing any of the frameworks takes several times as long
_STEP_WAIT_SECONDS = 20  # kernels.sh waits longer than this, and than the next
_SAVE_SECONDS = 120
_JAX, _DRIVER = JaxCache(), DriverCache()
_CACHES = (InductorKernels(), InductorGraphs(), TritonCache(), _JAX)


class KernelWatcher:
    def __init__(self, places: JobPlaces, port: int) -> None:
        self._places = places
        self._store = KernelStore(port, places.state)
        self._scanner = ProcessScanner()
        self._scanner.workspace = places.workspace
        self._pod_start = os.stat(f"{places.state}/pod-start").st_ctime_ns
        self._journal = os.open(f"{places.state}/restored", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self._events: queue.SimpleQueue[FrameworkUse | list[str]] = queue.SimpleQueue()
        self._folders: dict[tuple[KernelCache, str], KeptFolder] = {}
        self._scanning = threading.Lock()
        self._notes: dict[str, None] = {}

    def run(self) -> None:
        # Each has a thread, so that no process goes unseen while another is being checked.
        for duty in (self._scan, self._receive):
            threading.Thread(target=duty, daemon=True).start()
        if has_nvidia_driver() and (folder := _DRIVER.folder(os.environ, self._places)):
            self._kept(_DRIVER, folder).prepare(FrameworkUse("", "", os.environ, self._pod_start), self._places)
        while True:
            match self._events.get():
                case FrameworkUse() as use:
                    self._prepare_for(use)
                case ["step", pid]:
                    self._answer(pid, "\t".join(self._before_step(pid)))
                case ["finish", pid]:
                    self._answer(pid, self._finish())
                    return

    def _answer(self, pid: str, text: str) -> None:
        state = self._places.state
        with open(f"{state}/answer", "wb") as file:
            file.write(os.fsencode(text))
        os.rename(f"{state}/answer", f"{state}/answer-{pid}")
        with open(f"{state}/answers", "r+b", buffering=0) as pipe:
            pipe.write(b"\n")

    def _scan(self) -> NoReturn:
        try:
            while os.path.exists(f"{self._places.state}/pod-start"):
                self._scan_once()
                time.sleep(_SCAN_SECONDS)
        finally:
            os._exit(1)

    def _scan_once(self) -> None:
        with self._scanning:
            for use in self._scanner.scan():
                self._events.put(use)

    def _receive(self) -> None:
        with open(f"{self._places.state}/requests", "r+b", buffering=0) as requests:
            for line in requests:
                self._scan_once()  # so that the request follows every process that came before it
                self._events.put(line.decode(errors="replace").split())

    def _kept(self, cache: KernelCache, folder: str) -> KeptFolder:
        if (cache, folder) not in self._folders:
            self._folders[cache, folder] = KeptFolder(cache, folder, self._store, self._pod_start, self._journal)
        return self._folders[cache, folder]

    def _prepare_for(self, use: FrameworkUse) -> None:
        for cache in _CACHES:
            if cache.framework == use.framework:
                folder = cache.folder(use.environment, self._places)
                if not use.package:  # there is no telling which folder it uses
                    for kept in [kept for kept in self._folders.values() if kept.cache is cache]:
                        kept.prepare(use, self._places)
                elif folder and (use.is_of_job or (cache, folder) in self._folders):
                    self._kept(cache, folder).prepare(use, self._places)
        for kept in self._folders.values():
            if kept.cache is _DRIVER and use.package and use.is_of_job:
                kept.prepare(use, self._places)

    def _before_step(self, pid: str) -> list[str]:
        """Returns the variables to add, as `NAME=value`."""
        try:
            environment = read_environment(pid)
        except OSError:
            return []
        workspace, scripts = environment.get("GITHUB_WORKSPACE", ""), environment.get("RUNNER_TEMP", "")
        places = self._places = self._places._replace(workspace=self._places.workspace or workspace, scripts=scripts)
        self._scanner.workspace = places.workspace
        variables = jax_variables(places)
        if not places.workspace or environment.keys() & variables:
            return []
        use = FrameworkUse("jax", jax_steps.find_jaxlib(environment, places) or "", environment, time.time_ns())
        if not use.package and not jax_steps.may_install_jax(places):
            return []
        try:
            _JAX.check_project(use, places)
        except NotKept as cause:
            self._notes[f"JAX's cache was left off: {cause}."] = None
            return []
        if use.package:
            kept = self._kept(_JAX, places.jax_cache)
            if not kept.prepare(use, places):
                self._notes[f"JAX's cache was left off: {kept.refusal}."] = None
                return []
            kept.await_restore(_STEP_WAIT_SECONDS)
        return [f"{name}={value}" for name, value in variables.items()]

    def _finish(self) -> str:
        """Saves the caches, and returns the lines for the job's log."""
        totals: Counter[str] = Counter()
        sentences, deadline = list(self._notes), time.monotonic() + _SAVE_SECONDS
        for kept in self._folders.values():
            try:
                more, causes = kept.save(deadline)
            except OSError as error:
                more, causes = Counter(), [f"Not kept for {kept.cache.title}: {error}."]
            totals.update(more)
            sentences += causes
        if totals["used"] or totals["compiled"]:
            with contextlib.suppress(OSError):
                self._store.count(totals["used"], totals["compiled"])
        if totals["restored"] or totals["compiled"]:
            sentences.append(
                f"Kernel caches: {totals['restored']} restored ({totals['restored_bytes'] / 1e6:.1f} MB in "
                f"{totals['restore_ms'] / 1000:.2f} s), {totals['saved']} saved ({totals['saved_bytes'] / 1e6:.1f} MB)."
            )
        return "".join(f"Warmforge: {' '.join(sentence.split())}\n" for sentence in sentences)


def main() -> NoReturn:
    tools, state, port = sys.argv[1:]
    try:
        KernelWatcher(JobPlaces(tools, state, os.environ.get("GITHUB_WORKSPACE", "")), int(port)).run()
    except Exception:
        traceback.print_exc()
    os._exit(0)
