"""The kernel caches in pods, with a small program in a framework's place. tests/equivalence has the real frameworks."""

import _ctypes
import os
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from sandbox.images.gpu import nvidia_smi
from tests.integration import agent_harness
from tests.integration.agent_harness import MAIN, PULL_REQUEST, Pod, wait_for
from tests.integration.container_harness import ContainerPod, allow_image
from tests.support.installed_packages import install

operator = agent_harness.operator

IMAGE = {"toolchain": "a" * 64}
# Loads the library, as `import triton` does, and stays until its input ends.
LOAD = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(flush=True); sys.stdin.read()"
LIBRARY = Path(_ctypes.__file__).read_bytes()


class KernelJob:
    """Pods of one test have the same paths, as real pods do."""

    def __init__(self, folder, operator, access=MAIN, job_name="ab", image=IMAGE, **gpu):
        shutil.rmtree(folder / "pod", ignore_errors=True)
        operator.grant(access | image, name_key=job_name)
        self.pod = Pod(folder / "pod", operator, folder / "volume", WARMFORGE_AGENT_KERNELS="1")
        self.pod.begin_job(PATH=f"{nvidia_smi(**gpu).parent}:/usr/bin:/bin")
        self.site = self.pod.home / ".local/lib/python3.11/site-packages"
        self.triton, self.driver = self.pod.home / ".triton/cache", self.pod.home / ".nv/ComputeCache"
        self.variables = {"GITHUB_WORKSPACE": str(self.pod.workspace)}

    def install_triton(self, **details):
        install(self.site, "triton", {"triton/_C/libtriton.so": LIBRARY}, **details)

    def start_triton(self):
        command = [
            "bash",
            "-c",
            'exec "$@"',
            "step",
            sys.executable,
            "-ISc",
            LOAD,
            self.site / "triton/_C/libtriton.so",
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(
            command, env=self.pod.job_environment | self.variables, cwd=self.pod.workspace, **pipes
        )
        process.stdout.readline()
        return process

    def jax_folder(self, **variables):
        return self.pod.step("bash", "-c", 'printf %s "$JAX_COMPILATION_CACHE_DIR"', **self.variables, **variables)

    def finish(self):
        said = self.pod.hook("COMPLETED")
        self.pod.stop()
        return said


@pytest.fixture
def new_job(tmp_path, operator):
    jobs = []

    def create(**settings):
        jobs.append(KernelJob(tmp_path, operator, **settings))
        return jobs[-1]

    yield create
    for job in jobs:
        job.pod.kill()


def write(path, content=b"{}"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def test_the_drivers_cache_is_kept_by_scope_name_image_and_gpu(new_job):
    def overwrite(**settings):
        """If this job had the first one's key, the last job would get this version."""
        job = new_job(**settings)
        write(job.driver / "0/a/b", b"from elsewhere")
        assert "1 saved" in job.finish()

    job = new_job()
    for name in ("index", "0/a/b"):
        write(job.driver / name, name.encode())
    assert "0 restored (0.0 MB in 0.00 s), 1 saved" in job.finish()

    job = new_job(access=PULL_REQUEST)
    wait_for(job.driver.exists)
    assert [(job.driver / name).read_text() for name in ("index", "0/a/b")] == ["index", "0/a/b"]
    write(job.driver / "0/a/b", b"from a pull request")
    assert "1 saved" in job.finish()

    overwrite(job_name="cd")
    overwrite(image={"toolchain": "b" * 64})
    overwrite(name="NVIDIA H100")
    overwrite(driver_version="580.65.06")
    job = new_job()
    wait_for(job.driver.exists)
    assert (job.driver / "0/a/b").read_text() == "0/a/b"
    assert "kernels 1 hit, 0 misses" in job.finish()


def test_entries_go_only_to_a_process_that_loads_the_same_release(new_job):
    job = new_job()
    job.install_triton()
    with job.start_triton():
        write(job.triton / "WHOLE/launcher.so", LIBRARY)
        write(job.triton / "CUT/launcher.so", LIBRARY[:-100])
        assert "1 saved" in job.finish()

    job = new_job()
    job.install_triton()
    job.jax_folder()
    assert not job.triton.exists(), "Nothing has loaded Triton yet."
    with job.start_triton():
        wait_for((job.triton / "WHOLE/launcher.so").exists)
    assert os.listdir(job.triton) == ["WHOLE"]
    job.install_triton(origin={"url": "file:///dist/triton.whl"})
    with job.start_triton():
        wait_for(lambda: not os.listdir(job.triton))
        write(job.triton / "BUILT/launcher.so", LIBRARY)
        said = job.finish()
    assert "Not kept for Triton: this job installed triton from source or from a local wheel." in said
    assert ", 0 saved" in said

    job = new_job()
    job.install_triton()
    with job.start_triton():
        wait_for((job.triton / "WHOLE/launcher.so").exists)
    os.kill(int((job.pod.runner_dir / "_kernels/pid").read_text()), signal.SIGKILL)
    assert job.jax_folder() == ""
    assert not os.listdir(job.triton), "With no watcher, the next step starts with nothing restored."


def test_jaxs_cache_is_turned_on_only_for_a_release_and_a_project_with_no_settings_of_its_own(new_job):
    job = new_job()
    assert job.jax_folder() == ""
    for name in ("jax", "jaxlib"):
        install(job.site, name, {f"{name}/__init__.py": b""})
    assert job.jax_folder() == f"{job.pod.runner_dir}/_kernels/jax"
    assert job.jax_folder(JAX_COMPILATION_CACHE_DIR="/own") == "/own"
    write(job.pod.workspace / "conftest.py", b"os.environ.setdefault('JAX_COMPILATION_CACHE_DIR', '/own')")
    assert job.jax_folder() == ""
    (job.pod.workspace / "conftest.py").unlink()
    install(job.site, "jaxlib", {"jaxlib/__init__.py": b""}, origin={"url": "file:///dist/jaxlib.whl"})
    assert job.jax_folder() == ""
    assert "JAX's cache was left off: this job installed jaxlib from source" in job.finish()


def test_a_container_pool_keeps_them_too(tmp_path, operator):
    def run(script):
        shutil.rmtree(tmp_path / "pod", ignore_errors=True)
        pod = ContainerPod(tmp_path / "pod", operator, tmp_path / "volume", WARMFORGE_AGENT_KERNELS="1")
        try:
            assert pod.begin_job().prepare().returncode == 0
            for name in ("jax", "jaxlib"):
                install(pod.home / ".local/lib/python3.11/site-packages", name, {f"{name}/__init__.py": b""})
            write(pod.workspace / "entry", zlib.compress(b"compiled"))
            pod.sh(script, env={"GITHUB_WORKSPACE": str(pod.workspace)})
            said = pod.container_hook("cleanup_job", {}).stdout
            pod.stop()
            return said
        finally:
            pod.kill()

    allow_image(operator)
    assert "1 saved" in run('install -D entry "$JAX_COMPILATION_CACHE_DIR/jit_f-1-cache"')
    assert "1 restored" in run('cmp entry "$JAX_COMPILATION_CACHE_DIR/jit_f-1-cache"')
