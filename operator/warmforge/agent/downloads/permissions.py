"""Lets the agent, the job and the job's containers, which are different users, all write to the download caches.

pip wants its folder to belong to the job's user, so the entrypoint makes the caches' folders, not the agent. It makes
them inside `seed` and then moves them into place. That way they inherit the default ACL of `seed`, under which every
user may change what any other creates, whatever their umask.
"""

import contextlib
import os
import struct

from warmforge.agent.settings import AgentSettings

_ACL_VERSION, _OWNER, _GROUP, _OTHERS, _NO_ID = 2, 0x01, 0x04, 0x20, 0xFFFFFFFF
_OPEN_TO_ALL = struct.pack("<I", _ACL_VERSION) + b"".join(
    struct.pack("<HHI", whom, 0o7, _NO_ID) for whom in (_OWNER, _GROUP, _OTHERS)
)


def make_open_parent(settings: AgentSettings) -> None:
    """Creates `seed`. Safe only before the job starts, because this follows paths that the job could replace."""
    if not settings.download_paths:
        return
    seed = settings.downloads_dir / "seed"
    with contextlib.suppress(OSError):  # some file systems have no ACLs
        seed.mkdir()
        seed.chmod(0o2777)
        os.setxattr(seed, "system.posix_acl_default", _OPEN_TO_ALL)
