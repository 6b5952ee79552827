"""Parts of a RunnerPool's spec that switch a feature on: Docker, container jobs, the GPU check and debugging."""

from typing import Annotated, Literal

from pydantic import Field

from warmforge.api.values import Duration, Image, Json, Model, rules, text

LONGEST_HOLD = 24 * 3600
DEFAULT_BRIDGE = "172.17.0.1"

Mirror = Annotated[
    str, text(r"^https?://[A-Za-z0-9.-]+(:[0-9]{1,5})?(/\S*)?$", "write an address such as https://mirror.example.com")
]
ImagePattern = Annotated[
    str,
    text(
        r"^[A-Za-z0-9*\[][A-Za-z0-9*._:/@\[\]-]*$",
        "write an image, with * as the only wildcard, such as nvcr.io/nvidia/* or ubuntu:24.04",
    ),
]
DriverVersion = Annotated[
    str,
    text(r"^[0-9]{1,5}(\.[0-9]{1,5}){0,2}$", 'write a version in quotes, such as "570" or "570.86.15"', max_length=17),
]


class Docker(Model):
    enabled: bool = False
    """Whether jobs get a Docker daemon. The daemon is privileged, so a job can take over its node. Therefore each runner gets a node to itself, forks are refused unless `trust.allowForks` is true, and jobs write the trusted scope only if `trust.refuseUntrusted` is true."""
    image: Image | None = None
    """The image of the Docker daemon. Jobs also get their `docker` command from this image. For GPUs, the image needs the NVIDIA Container Toolkit. Default: the chart's `dockerImage`."""
    registry_mirrors: list[Mirror] = Field(default_factory=list, max_length=8)
    """Mirrors of Docker Hub, tried in order."""
    daemon_config: Json | None = None
    """Extra keys for the daemon's `daemon.json`, such as `insecure-registries` or `bip`."""
    keep_build_cache: bool = False
    """Whether the layers that `docker build` makes are kept between pods. A later build then reuses them, as on a machine that has built before, so a `RUN` step that downloads something is not repeated. Whoever reads a scope can read what its builds put into those layers."""

    @property
    def bridge_address(self) -> str:
        return str((self.daemon_config or {}).get("bip", DEFAULT_BRIDGE)).partition("/")[0]


class ContainerJobs(Model):
    images: list[ImagePattern] = Field(min_length=1, max_length=64)
    """The images that a job's `container:` may name, such as `nvcr.io/nvidia/*` or `rapidsai/ci-conda:*`. `*` matches any text after the registry's host, `/` included. A pattern without a tag allows every tag. Every job on the pool can read these images, even private ones."""


class GpuCheck(Model):
    enabled: bool = True
    """Whether a pod's NVIDIA GPUs must pass a check with `nvidia-smi` before its runner registers."""
    min_driver_version: DriverVersion | None = None
    """The oldest NVIDIA driver that passes the check, such as `"570.86"`."""


class Debug(Model):
    hold: Literal["Never", "OnFailure", "Always"] = "Never"
    """When to keep a pod after its job, so that you can enter it with `warmforge shell`. A held pod keeps its CPUs, memory and GPUs, and counts towards `maxRunners`."""
    hold_for: Duration = Field(
        default="2h",
        json_schema_extra=rules(
            (
                "self.matches(r'^([0-9]{1,6}(s|m|h))+$') && duration(self) > duration('0s') "
                f"&& duration(self) <= duration('{LONGEST_HOLD}s')",
                "write a duration from 1s to 24h, such as 30m",
            )
        ),
    )
    """How long to keep the pod, up to 24h."""
