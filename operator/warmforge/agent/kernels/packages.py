"""Adds installed Python packages to a fingerprint, and refuses a framework that the job built.

No framework's own key covers all of its code: JAX has only jaxlib's version, and Inductor omits PyTorch's libraries and
headers. An installer's RECORD has the hash of each file, which saves reading gigabytes.
"""

import base64
import contextlib
import csv
import functools
import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from warmforge.agent.kernels.fingerprint import FileVersion, Fingerprint, NotKept, walk


class Distribution(NamedTuple):
    """One that a step installed."""

    name: str
    installed: int
    hashes: Mapping[str, str]  # by each file's path
    is_conda: bool  # conda rewrites files after RECORD is made, and keeps the build machine's direct_url.json
    is_local: bool
    source_folder: str  # the folder that it was installed from, if any


def add_framework(fingerprint: Fingerprint, folder: str) -> None:
    """Raises NotKept unless the package is the image's, or a release that a step installed and left as it is."""
    name = os.path.basename(folder)
    owners = [
        distribution
        for distribution in installed_by_steps(os.path.dirname(folder), fingerprint.pod_start)
        if any(path.startswith(f"{folder}/") for path in distribution.hashes)
    ]
    if any(owner.is_local for owner in owners):
        raise NotKept(f"this job installed {name} from source or from a local wheel")
    is_conda = any(owner.is_conda for owner in owners)
    recorded = _recorded(owners)
    for file in walk(folder):
        if file.changed >= fingerprint.pod_start and file.path not in recorded and not is_conda:
            raise NotKept(f"this job built {name}, or added files to it")
        _add(fingerprint, file, recorded, must_match=True)


def add_site(fingerprint: Fingerprint, site: str, workspace: str) -> list[str]:
    """Adds the code of all packages, but for those built from the checkout. Returns the folders that they lead to."""
    distributions = installed_by_steps(site, fingerprint.pod_start)
    own = {
        path for each in distributions if f"{each.source_folder}/".startswith(f"{workspace}/") for path in each.hashes
    }
    folders = [each.source_folder for each in distributions if each.source_folder]
    recorded = _recorded(distributions)
    for file in walk(site, (".py", ".so", ".pth")):
        if file.path.endswith(".pth") and file.changed >= fingerprint.pod_start:
            folders += [line for line in _text(file.path).splitlines() if line.startswith("/")]
        if file.path not in own:
            _add(fingerprint, file, recorded, must_match=False)
    return folders


def add_releases(fingerprint: Fingerprint, site: str, prefix: str) -> None:
    """Adds the names and versions of the distributions whose name starts with `prefix`."""
    fingerprint.add(*sorted(name for name in os.listdir(site) if name.startswith(prefix) and name.endswith("-info")))


def installed_by_steps(site: str, pod_start: int) -> list[Distribution]:
    distributions = []
    for name in os.listdir(site):
        if name.endswith(".dist-info"):
            with contextlib.suppress(OSError, ValueError):
                record = f"{site}/{name}/RECORD"
                if (version := FileVersion.of(record, os.stat(record))).changed >= pod_start:
                    distributions.append(_read_distribution(version))
    return distributions


def _recorded(distributions: list[Distribution]) -> dict[str, tuple[str, int]]:
    return {
        path: (digest, each.installed)
        for each in distributions
        if not each.is_conda
        for path, digest in each.hashes.items()
    }


def _add(
    fingerprint: Fingerprint, file: FileVersion, recorded: Mapping[str, tuple[str, int]], *, must_match: bool
) -> None:
    digest, installed = recorded.get(file.path, ("", 0))
    if digest and fingerprint.pod_start <= file.changed <= installed:  # an installer writes RECORD last
        fingerprint.add(file.path, digest)
    else:
        fingerprint.add_file(file, digest if must_match and digest else None)


@functools.lru_cache(maxsize=2000)
def _read_distribution(record: FileVersion) -> Distribution:
    info = os.path.dirname(record.path)
    site, name = os.path.split(info)
    hashes = {}
    for row in csv.reader(_text(record.path).splitlines()):
        if len(row) == 3 and not row[0].endswith(".pyc"):
            kind, _, digest = row[1].partition("=")
            hashes[f"{site}/{row[0]}"] = base64.urlsafe_b64decode(f"{digest}==").hex() if kind == "sha256" else ""
    origin = json.loads(_text(f"{info}/direct_url.json") or "{}")
    url, is_conda = origin.get("url", ""), _text(f"{info}/INSTALLER").strip() == "conda"
    # An index takes no wheel for plain `linux`, so that tag also shows a build that `--find-links` installed.
    is_built = "-linux_" in _text(f"{info}/WHEEL") or url.startswith("file:") or "vcs_info" in origin
    folder = url.removeprefix("file://") if "dir_info" in origin and not is_conda else ""
    return Distribution(
        name.partition("-")[0].lower(), record.changed, hashes, is_conda, is_built and not is_conda, folder
    )


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except FileNotFoundError:
        return ""
