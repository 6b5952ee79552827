"""What the proxy leaves for scripts/docker-runc.sh, which adds it to a container as that starts.

Docker itself never learns of these additions, so it neither shows them nor commits them.
"""

import hashlib
import json
import stat
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from warmforge.protocol import pod

_MOUNTS = {pod.TOOLS_DIR: "ro", pod.DIRECTORIES_DIR: "rw"}


class RuncHandover:
    def __init__(self, folder: Path, container_id: str) -> None:
        self._folder = folder / "containers" / container_id

    @property
    def is_complete(self) -> bool:
        return (self._folder / "variables").exists()

    @property
    def was_taken(self) -> bool:
        """Not by a container with another runtime than runc."""
        return (self._folder / "layers").exists()

    def add_file(self, path: str, content: bytes, own: bytes, attributes: tarfile.TarInfo) -> None:
        """While the container runs, `content` stands in for `own`, which the image has at `path`."""
        name = f"file-{hashlib.sha256(path.encode()).hexdigest()}"
        self._write(f"{name}.ours", content)
        self._write(f"{name}.own", own)
        place = f"{attributes.uid}:{attributes.gid} {stat.S_IMODE(attributes.mode):o} {path}\n"
        self._write(f"{name}.place", place.encode())

    def complete(self, variables: Mapping[str, str]) -> None:
        """The script has no JSON parser, so it gets pieces that fit into the lists in runc's config.json."""
        mounts = [
            {"destination": path, "source": path, "type": "bind", "options": ["rbind", "rprivate", mode]}
            for path, mode in _MOUNTS.items()
        ]
        self._write("mounts", "".join(f"{json.dumps(mount)}," for mount in mounts).encode())
        self._write("variables", "".join(f",{json.dumps(f'{n}={value}')}" for n, value in variables.items()).encode())

    def _write(self, name: str, content: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            file.write(content)
        Path(file.name).replace(self._folder / name)
