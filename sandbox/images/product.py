"""The repository's own Dockerfile, built by Buildah on a locally made base."""

import shlex
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandbox import REPOSITORY, debian, oci, tools
from sandbox.commands import run
from sandbox.images import layers
from sandbox.store import cache_home, cached, content_hash, digest, files_under, locked, prune

_SOURCES = ("Dockerfile", ".dockerignore", "README.md", "operator", "pyproject.toml", "requirements/runtime.lock")


def build() -> tuple[str, Path]:
    """Return the image's name and its archive."""
    with ThreadPoolExecutor() as pool:
        system, pip = pool.submit(layers.system), pool.submit(layers.pip)
        buildah = pool.submit(tools.debian_root, "buildah")
    base = layers.image("warmforge-base", [system.result(), pip.result()], Env=[f"PATH={layers.PATH}"])

    with tempfile.TemporaryDirectory(prefix="warmforge-context-") as scratch:
        # A copy, so that an edit during the build cannot end up under the old hash.
        context = Path(scratch)
        for path in files_under(REPOSITORY, _SOURCES):
            (context / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / path, context / path)
        name = f"localhost/warmforge:{digest(base.name, content_hash(context))}"

        def fill(folder: Path) -> None:
            with locked("buildah"):
                Buildah(buildah.result()).build(context, base, name, folder / "image.tar")

        archive = cached("image-warmforge", name, fill) / "image.tar"
    prune("image-warmforge", keep=4)
    return name, archive


class Buildah:
    """With a layer store in the cache folder, and in namespaces that take its mounts and processes with them."""

    def __init__(self, packages: Path) -> None:
        self._packages = packages
        (packages / debian.LIBRARIES).mkdir(exist_ok=True)  # absent if the machine has them all
        self._policy = f"--signature-policy={packages}/etc/containers/policy.json"

    def build(self, context: Path, base: oci.Image, name: str, archive: Path) -> None:
        if base.name not in self._run("images", "--format={{.Name}}:{{.Tag}}").split():
            with archive.open("wb") as stream:
                oci.write_archive([base], stream)
            self._run("pull", self._policy, f"docker-archive:{archive}")
            archive.unlink()
        options = ("--isolation=chroot", "--pull-never", "--layers", f"--build-arg=BASE_IMAGE={base.name}")
        self._run("build", self._policy, *options, f"--tag={name}", str(context))
        self._run("push", self._policy, name, f"docker-archive:{archive}:{name}")

    def _run(self, *args: str) -> str:
        home = cache_home() / "buildah"
        # Buildah creates this folder even though no build uses it, by default in /etc.
        layers.write(home / "containers.conf", f'[network]\nnetwork_config_dir = "{home}/networks"\n')
        # Buildah starts itself again with an empty environment, so its libraries must appear in the usual place.
        lower = f"lowerdir={self._packages}/{debian.LIBRARIES}:/{debian.LIBRARIES}"
        mounts = [f"mount -t overlay -o {shlex.quote(lower)} overlay /{debian.LIBRARIES}"]
        if not home.is_relative_to("/var/lib"):
            mounts.append("mount -t tmpfs tmpfs /var/lib")  # it keeps a small cache there, whatever --root says
        return run(
            *("setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh"),
            *("buildah", f"--root={home}/layers", f"--runroot={home}/run", "--storage-driver=overlay", *args),
            env={**debian.environment(self._packages), "CONTAINERS_CONF": str(home / "containers.conf")},
        ).stdout
