"""The kernel caches of Triton, TorchInductor, JAX and the CUDA driver, as `agent/kernels` stores them.

An entry is named by the hash of its content, so only a list leads to one. The job counts its own hits.
"""

from warmforge.cache.tools.interface import EntryKind, ToolProtocol
from warmforge.protocol.scopes import CacheAccess

MAX_LIST_BYTES = 10 << 20


def list_key(name: str, scope: str) -> str:
    return f"kernels/1/lists/{name}/{scope}"


def may_list(access: CacheAccess, scope: str) -> bool:
    """A kernel can hold private code and data, so a fork reads only its own lists, and a reader without a job none."""
    return access.write is not None and (scope == access.write or not access.fork)


class _KernelEntry(EntryKind):
    path_pattern = "kernels/1/entries/[0-9a-f]{64}"

    def is_counted(self, header: bytes) -> bool:
        return False


class _KernelList(_KernelEntry):
    path_pattern = list_key("[0-9a-f]{64}", "[a-z0-9.-]{1,120}")
    max_bytes = MAX_LIST_BYTES

    def key(self, path: str, access: CacheAccess | None) -> str:
        name, _, scope = path.rpartition("/")
        return path if access and may_list(access, scope) else f"{name}/none"


PROTOCOL = ToolProtocol(_KernelEntry(), _KernelList())
