"""How git's objects are named in the cache. They share the routes of image layers, which only agents can call.

A pack is stored in pieces, each under its own SHA-256, and a list names the packs of one remote repository.
"""

import hashlib
import re

from warmforge.protocol import layers

PIECE_BYTES = layers.PIECE_BYTES  # also the most that a list may have

_PREFIX = f"{layers.KEY_PREFIX}git/1/"
FOR_FORKS_PREFIX = f"{_PREFIX}open/"  # what a fork could fetch itself
KEY = re.compile(rf"{_PREFIX}(?:open|private)/(?:pieces/(?P<piece>[0-9a-f]{{64}})|lists/[0-9a-f]{{64}})")


def piece_key(sha256: str, *, is_open: bool) -> str:
    return f"{_prefix(is_open)}pieces/{sha256}"


def list_key(url: str, kind: str, *, is_open: bool) -> str:
    """`kind` tells apart fetches that bring different objects, such as those of two depths."""
    both = f"{url}\0{kind}".encode()
    return f"{_prefix(is_open)}lists/{hashlib.sha256(both).hexdigest()}"


def _prefix(is_open: bool) -> str:
    return FOR_FORKS_PREFIX if is_open else f"{_PREFIX}private/"
