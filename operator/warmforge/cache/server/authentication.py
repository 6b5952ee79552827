"""What a request may do, from its Authorization header."""

import time
from base64 import b64decode
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from warmforge.protocol import grants
from warmforge.protocol.scopes import TRUSTED, CacheAccess

_MAX_HEADER_CHARACTERS = 2048
_MAX_REMEMBERED = 10_000


class Denial(NamedTuple):
    status: int
    reason: str


_NO_TOKEN = Denial(401, "This repository's cache is not public. Send a token from `warmforge cache token`.")
_NOT_PUBLIC = Denial(403, "This repository's cache is not public, and this port takes no tokens.")
_BAD_TOKEN = Denial(401, "The token is damaged, or was not made with this server's key.")
_EXPIRED = Denial(401, "The token has expired. Get a new one from `warmforge cache token`.")
_OTHER_REPOSITORY = Denial(403, "The token is for another repository.")


class Authenticator:
    """With no key, tokens are ignored and every request is anonymous."""

    def __init__(self, key: bytes | None, public: Iterable[str], clock: Callable[[], float] = time.time) -> None:
        self._key = key
        self._public = {name: CacheAccess(repository=name, read=(TRUSTED,), write=None) for name in public}
        self._clock = clock
        self._verified: OrderedDict[str, grants.Claims] = OrderedDict()

    def admit(self, repository: str, authorization: str | None) -> CacheAccess | Denial:
        if self._key is None:
            return self._public.get(repository) or _NOT_PUBLIC
        if not authorization:
            return self._public.get(repository) or _NO_TOKEN
        claims = self._verified.get(authorization) or self._verify(self._key, authorization)
        if claims is None:
            return _BAD_TOKEN
        if claims.expires_at <= self._clock():
            return _EXPIRED
        return claims.access if claims.access.repository == repository else _OTHER_REPOSITORY

    def holder(self, authorization: str) -> str:
        """The caller's name for `FairShares`: the token's repository and write scope. Empty for a bad token."""
        claims = self._key and (self._verified.get(authorization) or self._verify(self._key, authorization))
        if not claims or claims.expires_at <= self._clock():
            return ""
        return f"{claims.access.repository} {claims.access.write}"

    def _verify(self, key: bytes, authorization: str) -> grants.Claims | None:
        if len(authorization) > _MAX_HEADER_CHARACTERS:
            return None
        try:
            claims = grants.verify(key, _token_in(authorization))
        except ValueError:
            return None
        if claims is not None:
            self._verified[authorization] = claims
            if len(self._verified) > _MAX_REMEMBERED:
                self._verified.popitem(last=False)
        return claims


def _token_in(authorization: str) -> str:
    scheme, _, value = authorization.partition(" ")
    match scheme.lower():
        case "bearer":
            return value.strip()
        case "basic":
            return b64decode(value).partition(b":")[2].decode()
    return ""
