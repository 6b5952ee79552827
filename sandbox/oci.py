"""Container images put together from folders, in the archive format of `docker save`."""

import contextlib
import hashlib
import io
import json
import platform
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from sandbox.commands import SandboxError, run

_EPOCH = "1970-01-01T00:00:00Z"


@dataclass(frozen=True)
class Layer:
    tar: Path
    sha256: str

    @classmethod
    def at(cls, tar: Path) -> "Layer":
        """Return the layer that `pack_layer` wrote to `tar` earlier."""
        return cls(tar, tar.with_suffix(".sha256").read_text())


@dataclass(frozen=True)
class Image:
    name: str
    layers: Sequence[Layer]
    config: Mapping[str, Any] = field(default_factory=dict)  # Env, User, Entrypoint and so on


def pack_layer(root: Path, tar: Path, members: Sequence[str] = (".",), owner: int = 0) -> Layer:
    run("tar", "-cf", tar, "-C", root, "--numeric-owner", f"--owner={owner}", f"--group={owner}", *members)
    with tar.open("rb") as file:
        tar.with_suffix(".sha256").write_text(hashlib.file_digest(file, "sha256").hexdigest())
    return Layer.at(tar)


def config_text(image: Image) -> str:
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    target = {"architecture": architecture, "os": "linux"}
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{layer.sha256}" for layer in image.layers]}
    history = [{"created": _EPOCH} for _ in image.layers]  # Buildah wants an entry for each
    return json.dumps({**target, "rootfs": rootfs, "history": history, "config": image.config})


def write_archive(images: Sequence[Image], stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w|", bufsize=1 << 16) as archive:
        for layer in {layer for image in images for layer in image.layers}:
            archive.add(layer.tar, f"{layer.sha256}.tar")
        manifest = []
        for image in images:
            config = config_text(image)
            config_name = f"{hashlib.sha256(config.encode()).hexdigest()}.json"
            _add_text(archive, config_name, config)
            layers = [f"{layer.sha256}.tar" for layer in image.layers]
            manifest.append({"Config": config_name, "RepoTags": [image.name], "Layers": layers})
        _add_text(archive, "manifest.json", json.dumps(manifest))


def _add_text(archive: tarfile.TarFile, name: str, text: str) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(text.encode())
    archive.addfile(entry, io.BytesIO(text.encode()))


def pipe_archive(images: Sequence[Image], command: Sequence[str]) -> None:
    """Feed the archive to `command`, with no copy on disk."""
    with tempfile.TemporaryFile("w+") as log:
        importer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        assert importer.stdin
        with contextlib.suppress(BrokenPipeError), importer.stdin:  # the importer's log explains a broken pipe
            write_archive(images, importer.stdin)
        if importer.wait():
            log.seek(0)
            raise SandboxError(f"Could not load {', '.join(image.name for image in images)}:\n{log.read()}")
