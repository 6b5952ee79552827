"""Grants: expiring bearer tokens for the shared cache. Whoever holds the key can issue them. They are not stored."""

import hashlib
import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode

from pydantic import BaseModel, ConfigDict

from warmforge.protocol.scopes import CacheAccess

KEY_SECRET = "warmforge-cache-key"  # made by the operator, mounted in the shared cache
KEY_FIELD = "key"
_PREFIX = "wf1"


class Claims(BaseModel):
    model_config = ConfigDict(frozen=True)

    access: CacheAccess
    expires_at: int


def _encode(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


def _signature(key: bytes, signed: str) -> str:
    return _encode(hmac.digest(key, signed.encode(), hashlib.sha256))


def issue(key: bytes, access: CacheAccess, expires_at: float) -> str:
    signed = f"{_PREFIX}.{_encode(Claims(access=access, expires_at=int(expires_at)).model_dump_json().encode())}"
    return f"{signed}.{_signature(key, signed)}"


def verify(key: bytes, token: str) -> Claims | None:
    """The token's claims, or None if this key did not sign it.

    The caller must check `expires_at`. That is left out here so that the caller can cache the result.
    """
    signed, _, signature = token.rpartition(".")
    if not (key and token.isascii() and hmac.compare_digest(signature, _signature(key, signed))):
        return None
    prefix, _, claims = signed.partition(".")
    return Claims.model_validate_json(urlsafe_b64decode(claims + "==")) if prefix == _PREFIX else None
