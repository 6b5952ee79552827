"""The demo on a local cluster that the user already runs, with images from Docker or Podman. Needs no root."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml
from rich.console import Console

from sandbox import REPOSITORY
from sandbox.commands import SandboxError, run
from sandbox.demo.local_cluster import LocalCluster
from sandbox.demo.namespace import scratch_namespace
from sandbox.demo.stage import NAMESPACE, Stage, step
from sandbox.github import tls
from sandbox.images import Images
from sandbox.images.gpu import nvidia_smi

_JOBS_DOCKERFILE = Path(__file__).with_name("jobs.Dockerfile")


@contextmanager
def prepare(console: Console, context: str) -> Iterator[Stage]:
    local, engine = LocalCluster(context), _container_engine()
    with ExitStack() as stack:
        stack.enter_context(local.counted_gpu())
        stack.enter_context(scratch_namespace(local.kubectl, local.helm, console, tidy=True))
        with step(console, f"Build the images with {engine} and load them into {context}") as say:
            images = _load_images(engine, local, say)
        with step(console, "Find out how pods reach this machine"):
            listen_on, reached_at = local.route_to_us(NAMESPACE, images.warmforge)
        yield Stage(local.kubectl, local.helm, images, {}, listen_on, reached_at)


def _container_engine() -> str:
    for engine in ("docker", "podman"):
        if shutil.which(engine) and run(engine, "info", check=False).returncode == 0:
            return engine
    raise SandboxError("Neither `docker info` nor `podman info` works. Start the engine that runs your cluster.")


def _load_images(engine: str, local: LocalCluster, say: Callable[[str], None]) -> Images:
    with tempfile.TemporaryDirectory(prefix="warmforge-images-") as scratch:
        context, archive = Path(scratch, "context"), Path(scratch, "image.tar")
        context.mkdir()
        shutil.copy(tls.authority_file(), context)
        shutil.copy(nvidia_smi(), context)

        values = yaml.safe_load((REPOSITORY / "charts/warmforge/values.yaml").read_text())
        official_runner = f"--build-arg=RUNNER_IMAGE={values['runnerImage']}"

        def load(short_name: str, *build_arguments: str | Path) -> str:
            name = f"localhost/warmforge-demo/{short_name}:demo"
            say(f"building {short_name}")
            run(engine, "build", f"--tag={name}", *build_arguments)
            say(f"loading {short_name}")
            run(engine, "save", f"--output={archive}", name)
            local.load_archive(archive)
            archive.unlink()
            return name

        return Images(
            warmforge=load("warmforge", REPOSITORY),
            runner=load("runner", f"--file={_JOBS_DOCKERFILE}", "--target=runner", official_runner, context),
            toolchain=load("toolchain", f"--file={_JOBS_DOCKERFILE}", "--target=toolchain", official_runner, context),
        )
