"""The files that the proxy leaves for scripts/docker-runc.sh, which applies them to a container as it starts.

Docker itself never learns of these additions, so `docker inspect` does not show them, and no commit keeps them.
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
        """Whether the runc wrapper applied the additions. It does not for a container with another runtime."""
        return (self._folder / "layers").exists()

    def add_file(self, path: str, content: bytes, own: bytes, attributes: tarfile.TarInfo) -> None:
        """While the container runs, `path` holds `content` instead of `own`, the image's version of the file."""
        name = f"file-{hashlib.sha256(path.encode()).hexdigest()}"
        self._write(f"{name}.ours", content)
        self._write(f"{name}.own", own)
        place = f"{attributes.uid}:{attributes.gid} {stat.S_IMODE(attributes.mode):o} {path}\n"
        self._write(f"{name}.place", place.encode())

    def complete(self, variables: Mapping[str, str]) -> None:
        """Writes JSON fragments that the script, which has no JSON parser, splices into runc's config.json."""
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
