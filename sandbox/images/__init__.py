"""The three images that tests and the demo run, built with no registry and cached by content."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from sandbox import tools
from sandbox.cluster import Cluster
from sandbox.images import jobs, product
from sandbox.images.gpu import nvidia_smi_template
from sandbox.images.mounts import mounting

__all__ = ["Images", "ensure", "nvidia_smi_template", "pod_template"]

_MOUNT_POINTS = {"toolchain": jobs.TOOLCHAIN_MOUNT, "cuda": jobs.CUDA_MOUNT}


@dataclass(frozen=True)
class Images:
    warmforge: str  # the root Dockerfile
    runner: str  # GitHub's runner, in an image like the official one
    toolchain: str  # a job image with compilers that runs as root

    @property
    def chart_values(self) -> dict[str, Any]:
        """What makes the chart use these images, on a cluster of one node."""
        repository, _, tag = self.warmforge.rpartition(":")
        image = {"repository": repository, "tag": tag, "pullPolicy": "Never"}
        return {"image": image, "runnerImage": self.runner, "dockerSharesNodes": True}

    @property
    def toolchain_pod_template(self) -> dict[str, Any]:
        """A pool's `podTemplate` that gives the toolchain image Bazel, ccache and nvcc."""
        return pod_template("toolchain", "cuda")


def pod_template(*conda_sets: str, container: str = "runner") -> dict[str, Any]:
    """Mount conda sets where the toolchain image expects them. Packing them into it would double the set-up time."""
    volumes = [
        {"name": f"sandbox-{name}", "hostPath": {"path": str(tools.conda_env(name)), "type": "Directory"}}
        for name in conda_sets
    ]
    mounts = [{"name": f"sandbox-{name}", "mountPath": _MOUNT_POINTS[name], "readOnly": True} for name in conda_sets]
    return mounting(volumes, mounts, container)


def ensure(cluster: Cluster) -> Images:
    """Build what has changed, and load what the node lacks."""
    present = cluster.image_names()

    def load_product() -> str:
        name, archive = product.build()
        if name not in present:
            cluster.load_archive(archive)
        return name

    def load_job_images() -> list[str]:
        both = jobs.runner_image(), jobs.toolchain_image()
        if missing := [image for image in both if image.name not in present]:
            cluster.load_image(*missing)
        return [image.name for image in both]

    with ThreadPoolExecutor() as pool:
        warmforge, job_images = pool.submit(load_product), pool.submit(load_job_images)
        return Images(warmforge.result(), *job_images.result())
