"""The shared cache's URL as a contributor types it, and the local proxy's default port."""

import re
from urllib.parse import urlsplit

from warmforge.errors import UserError
from warmforge.protocol.repositories import FULL_NAME

PROXY_PORT = 17381

_PATH = re.compile(rf"(?:/[\w.~-]+)*/v1/({FULL_NAME})", re.ASCII | re.I)


def parse_url(written: str) -> tuple[str, str]:
    """Returns the URL without a trailing slash, and its OWNER/REPO in lower case."""
    form = "Write https://HOST/v1/OWNER/REPO, such as https://cache.example.com/v1/acme/app."
    try:
        parts = urlsplit(written)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        raise UserError(f"The URL's host or port is malformed. {form}") from None
    if "@" in parts.netloc:
        raise UserError("The URL must not hold credentials. Pass the token in WARMFORGE_CACHE_TOKEN.")
    if parts.scheme not in ("http", "https") or not has_host or not re.fullmatch(r"[!-~]+", parts.netloc):
        raise UserError(f"{written!r} is not an http or https URL. {form}")
    path = _PATH.fullmatch(parts.path.rstrip("/"))
    if path is None or parts.query or parts.fragment:
        raise UserError(f"{written!r} does not end in /v1/OWNER/REPO. {form}")
    return f"{parts.scheme}://{parts.netloc}{path[0]}", path[1].lower()
