"""The tokens of runners and their jobs."""

import base64
import json
import secrets

from aiohttp import web


def new_token(**claims: object) -> str:
    """Shaped like a JWT, because the runner reads it as one. The stand-in knows a token by its whole text."""
    parts = json.dumps({"typ": "JWT", "alg": "RS256"}).encode(), json.dumps(claims).encode(), secrets.token_bytes(24)
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def bearer(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")
