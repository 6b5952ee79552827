"""How a Docker pool's image layers are named in the cache, and how the Docker proxy asks the agent for them.

A blob is stored in pieces, each under its own SHA-256, and an outline lists those. On the agent's socket, a connection
carries one request: `get KEY\\n` is answered with the entry, and `put KEY\\n` is followed by it and answered with
`STORED`. Each side ends its part by closing it, and an empty answer is a miss or a failure.
"""

import hashlib
import re

KEY_PREFIX = "layers/v1/"
PIECE_PREFIX = f"{KEY_PREFIX}pieces/"
PIECE_BYTES = 2 << 20  # also the most that an outline may have
KEY = re.compile(rf"{KEY_PREFIX}(?:pieces/(?P<piece>[0-9a-f]{{64}})|outlines/[0-9a-f]{{64}})")
STORED = b"stored"

# Files in the folder that only the agent and the proxy mount.
SOCKET = "agent.sock"
TOTALS = "totals.json"  # what the job has pulled, for its log


def piece_key(sha256: bytes) -> str:
    return f"{PIECE_PREFIX}{sha256.hex()}"


def outline_key(source: str, name: str) -> str:
    """`source` says who vouched for the blob. Another source never finds it, even if it names the same digest."""
    both = f"{source}\0{name}".encode(errors="surrogateescape")
    return f"{KEY_PREFIX}outlines/{hashlib.sha256(both).hexdigest()}"
