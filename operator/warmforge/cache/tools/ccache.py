"""What kind of entry ccache stored, by its first bytes."""

HEADER_BYTES = 4

_MAGIC = b"\xcc\xac"  # then the format's version and the entry's type; ccache 4.4 had a magic for each type


def is_result(header: bytes) -> bool:
    """A compile looks up one to three keys. But a hit fetches exactly one result, and a miss uploads exactly one."""
    return header == b"cCrS" or (header[:2] == _MAGIC and header[3:4] == b"\0")


def is_manifest(header: bytes) -> bool:
    """It lists the headers that a compile read, and so overlooks a new one that would be found first."""
    return header == b"cCmF" or (header[:2] == _MAGIC and header[3:4] == b"\1")
