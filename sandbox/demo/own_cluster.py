"""The demo on the sandbox's own cluster."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from rich.console import Console

from sandbox import cluster, images
from sandbox.demo.namespace import scratch_namespace
from sandbox.demo.stage import Stage, step
from warmforge.manifests.merge import merge


@contextmanager
def prepare(console: Console) -> Iterator[Stage]:
    with ExitStack() as stack:
        with step(console, "Start Kubernetes") as say:
            say("the first run downloads it")
            node = stack.enter_context(cluster.running())
            node.set_gpus(1)
        with step(console, "Build and load the images") as say, ThreadPoolExecutor() as pool:
            say("the first run downloads the compilers")
            template = pool.submit(images.pod_template, "cuda")
            names = images.ensure(node)
        stack.enter_context(scratch_namespace(node.kubectl, node.helm, console, tidy=not node.is_ours))
        with_gpu = merge(template.result(), images.nvidia_smi_template())
        yield Stage(node.kubectl, node.helm, names, with_gpu, node.host_address, node.host_address)
