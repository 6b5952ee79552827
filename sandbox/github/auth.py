"""Who is calling, and what they may do."""

import itertools
import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sandbox.github.errors import ApiError, not_found
from sandbox.github.model import App, Credential, Owner, Repository, Scope

ANONYMOUS = Credential("anonymous", "anonymous")
APP_PERMISSIONS = {"actions": "write", "metadata": "read", "organization_self_hosted_runners": "write"}
TOKEN_SCOPES = ("repo", "admin:org")
UNDECODABLE_JWT = "A JSON web token could not be decoded"

_LEVELS = {"read": 1, "write": 2}
_JWT_SECONDS, _TOKEN_SECONDS = 600, 3600


class Credentials:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._ids = itertools.count(501)
        self._token_numbers = itertools.count(1)
        self._tokens: dict[str, Credential] = {}
        self._issuers: dict[str, App] = {}

    def add_token(self, scopes: Iterable[str], value: str | None, user: str) -> str:
        value = value or f"ghp_{secrets.token_hex(18)}"
        self._tokens[value] = Credential("token", user or f"token-{next(self._token_numbers)}", frozenset(scopes))
        return value

    def revoke(self, token: str) -> None:
        del self._tokens[token]

    def add_app(self, owner: Owner, permissions: Mapping[str, str], repositories: frozenset[Repository] | None) -> App:
        app_id, granted = next(self._ids), {"metadata": "read", **permissions}
        client_id = f"Iv23li{secrets.token_hex(7)}"
        app = App(app_id, client_id, 70000 + app_id, owner, granted, repositories, self._clock(), *new_key_pair())
        self._issuers[str(app.id)] = self._issuers[app.client_id] = app
        return app

    def issue(
        self, app: App, permissions: Mapping[str, str] | None, repositories: frozenset[Repository] | None
    ) -> tuple[str, Credential]:
        if permissions and not all(_has(app.permissions, name, level) for name, level in permissions.items()):
            raise ApiError(422, "The permissions requested are not granted to this installation.")
        token = f"ghs_{secrets.token_hex(18)}"
        self._tokens[token] = Credential(
            "installation",
            f"installation-{app.installation_id}",
            app=app,
            permissions={"metadata": "read", **(permissions or app.permissions)},
            repositories=repositories or app.repositories,
            expires_at=self._clock() + _TOKEN_SECONDS,
        )
        return token, self._tokens[token]

    def identify(self, authorization: str | None) -> Credential:
        if not authorization:
            return ANONYMOUS
        scheme, _, value = authorization.partition(" ")
        if scheme.lower() == "bearer" and value.count(".") == 2:
            return self._identify_app(value)
        credential = self._tokens.get(value) if scheme.lower() in ("bearer", "token") else None
        if credential is None or credential.expires_at <= self._clock():
            raise ApiError(401, "Bad credentials")
        return credential

    def _identify_app(self, token: str) -> Credential:
        try:
            claims: dict[str, Any] = jwt.decode(token, options={"verify_signature": False})
            app = self._issuers.get(str(claims.get("iss")))
            if app is None:
                raise ApiError(404, "Integration not found")
            jwt.PyJWS().decode(token, app.public_key, algorithms=["RS256"])
        except jwt.PyJWTError as error:
            raise ApiError(401, UNDECODABLE_JWT) from error
        now, issued, expires = self._clock(), claims.get("iat"), claims.get("exp")
        if not isinstance(issued, int) or issued > now:
            raise ApiError(
                401, "'Issued at' claim ('iat') must be an Integer representing the time that the assertion was issued"
            )
        if not isinstance(expires, int) or expires <= now:
            raise ApiError(
                401,
                "'Expiration time' claim ('exp') must be a numeric value representing the future time at which "
                "the assertion expires",
            )
        if expires > now + _JWT_SECONDS:
            raise ApiError(401, "'Expiration time' claim ('exp') is too far in the future")
        return Credential("app", f"app-{app.id}", app=app)


def new_key_pair() -> tuple[str, str]:
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    return private.decode(), public.decode()


def is_installed_on(credential: Credential, scope: Scope) -> bool:
    if credential.app is None:
        return False
    if isinstance(scope, Owner):
        return scope is credential.app.owner
    selected = credential.repositories is None or scope in credential.repositories
    return scope.owner is credential.app.owner and selected


def can_see(credential: Credential, repository: Repository) -> bool:
    return not repository.private or "repo" in credential.scopes or is_installed_on(credential, repository)


def require_actions(credential: Credential, repository: Repository, level: str) -> None:
    if level == "write" or repository.private:
        _require(credential, repository, "actions", level, {"repo"}, "Must have admin rights to Repository.")


def require_runners(credential: Credential, scope: Scope, level: str) -> None:
    if isinstance(scope, Repository):
        refusal = "You must have repository read permissions or have the repository runners fine-grained permission."
        _require(credential, scope, "administration", level, {"repo"}, refusal)
    elif scope.type != "Organization":
        raise not_found()
    else:
        refusal = "You must be an org admin or have the runners and runner groups fine-grained permission."
        scopes = {"admin:org", "manage_runners:org"}
        _require(credential, scope, "organization_self_hosted_runners", level, scopes, refusal)


def _require(credential: Credential, scope: Scope, permission: str, level: str, scopes: set[str], refusal: str) -> None:
    if credential.kind == "anonymous":
        raise ApiError(401, "Requires authentication")
    if credential.kind == "token":
        if not scopes & credential.scopes:
            raise ApiError(403, refusal, {"X-Accepted-OAuth-Scopes": ", ".join(sorted(scopes))})
    elif not (is_installed_on(credential, scope) and _has(credential.permissions, permission, level)):
        headers = {"X-Accepted-GitHub-Permissions": f"{permission}={level}"}
        raise ApiError(403, "Resource not accessible by integration", headers)


def _has(permissions: Mapping[str, str], name: str, level: str) -> bool:
    return _LEVELS.get(permissions.get(name, ""), 0) >= _LEVELS.get(level, 3)
