"""ccache's HTTP storage.

ccache stores two types of entry, which their first bytes tell apart. A result holds a compile's outputs. A manifest
lists the header files that a compile read, and lets ccache skip the preprocessor ("direct mode").
"""

from warmforge.cache.tools.interface import FOLDERS, EntryKind, ToolProtocol

_NAME = "[0-9a-z]{16,80}"
_MAGIC = b"\xcc\xac"  # followed by the format's version and the entry's type; ccache 4.4 had a magic for each type


class _LauncherInputs(EntryKind):
    """The compiler launcher's record of the files that a compile looked for."""

    path_pattern = f"ccache/inputs/{FOLDERS}{_NAME}"

    def is_counted(self, header: bytes) -> bool:
        return False


class _LauncherOutputs(EntryKind):
    """The outputs of a compile that the launcher stores without ccache."""

    path_pattern = f"ccache/outputs/{FOLDERS}{_NAME}"


class _CheckedEntry(EntryKind):
    """An entry of the ccache that the compiler launcher runs, under the launcher's key."""

    path_pattern = f"ccache/checked/{FOLDERS}{_NAME}"
    header_bytes = 4

    def is_counted(self, header: bytes) -> bool:
        """A compile looks up one to three keys, but a hit fetches exactly one result and a miss uploads exactly one."""
        return header == b"cCrS" or (header[:2] == _MAGIC and header[3:4] == b"\0")


class _UncheckedEntry(_CheckedEntry):
    """An entry of any other ccache."""

    path_pattern = f"ccache/{FOLDERS}{_NAME}"

    def accepts(self, header: bytes) -> bool:
        """No manifests: they miss a new header file that shadows an included one, and then give a stale result."""
        return not (header == b"cCmF" or (header[:2] == _MAGIC and header[3:4] == b"\1"))


PROTOCOL = ToolProtocol(_LauncherInputs(), _LauncherOutputs(), _CheckedEntry(), _UncheckedEntry())
