"""Makes this machine look about as small as a job's image, for tests of Bazel that run outside a pod.

Before each Bazel build, Warmforge searches the image for tools that steps have installed. Outside a pod the image is
the whole machine, where one search can take seconds.
"""

import atexit
import functools
import os
import subprocess
import tempfile
from pathlib import Path

from sandbox.commands import run
from sandbox.store import cache_home

_MANY_FILES = 2000
# Mounts an empty folder over each argument, and keeps the namespace alive until its input closes.
_HIDE = 'for folder; do mount -t tmpfs -o ro hidden "$folder"; done; echo hidden; exec cat'


@functools.cache
def small_image():
    """A command prefix that enters a mount namespace in which large, unneeded folders are empty. Needs root to act."""
    if os.geteuid():
        return ()
    command = ["unshare", "--mount", "sh", "-ec", _HIDE, "sh", *_large_unneeded_folders()]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(holder.communicate)
    assert holder.stdout.readline() == "hidden\n"
    return ("/bin/sh", "-c", f'exec nsenter --mount --target={holder.pid} env --chdir="$PWD" "$@"', "sh")


def _large_unneeded_folders():
    needed = (cache_home(), Path(tempfile.gettempdir()), Path("/usr/lib/gcc"), *Path("/usr/lib").glob("*-linux-*"))
    candidates = (Path("/opt"), Path("/usr/share"), *Path("/usr/lib").iterdir())
    unneeded = [folder for folder in candidates if not any(path.is_relative_to(folder) for path in needed)]
    counts = run("du", "--inodes", "--summarize", *unneeded, check=False).stdout.splitlines()
    return [folder for count, folder in (line.split("\t") for line in counts) if int(count) > _MANY_FILES]
