"""Decides before each step whether to turn JAX's cache on. It alone is off unless a variable names its folder."""

import contextlib
import glob
import os
import re
from collections.abc import Mapping

from warmforge.agent.kernels.frameworks import JobPlaces, sites_under

_REQUIREMENTS = ("requirements*.txt", "pyproject.toml", "setup.py", "setup.cfg", "environment.yml")
_MAX_BYTES = 1 << 20


def find_jaxlib(environment: Mapping[str, str], places: JobPlaces) -> str | None:
    """The one that the step is most likely to load. The watcher corrects a wrong guess when a process loads another."""
    in_checkout = glob.glob(f"{glob.escape(places.workspace)}/*/pyvenv.cfg", include_hidden=True)
    prefixes = [environment.get("VIRTUAL_ENV", ""), *map(os.path.dirname, in_checkout)]
    prefixes += [os.path.dirname(folder.rstrip("/")) for folder in environment.get("PATH", "").split(":")]
    for site in sites_under([*prefixes, f"{environment.get('HOME')}/.local"]):
        if os.path.isdir(f"{site}/jaxlib"):
            return os.path.realpath(f"{site}/jaxlib")
    return None


def may_install_jax(places: JobPlaces) -> bool:
    files = [path for name in _REQUIREMENTS for path in glob.glob(f"{glob.escape(places.workspace)}/{name}")]
    for path in filter(os.path.isfile, [*files, *places.step_scripts()]):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if re.search(rb"\b(jax|flax)\b", file.read(_MAX_BYTES)):
                return True
    return False
