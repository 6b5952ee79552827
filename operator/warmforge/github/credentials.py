"""A pool's Secret, read with the same keys as actions-runner-controller's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from warmforge.api.reasons import Reason
from warmforge.github.errors import GitHubError


@dataclass(frozen=True, slots=True)
class Token:
    value: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class App:
    id: str  # the App's id or its client id
    private_key: str = field(repr=False)
    installation_id: int | None


Credentials = Token | App


def read_credentials(secret_name: str, data: Mapping[str, bytes]) -> Credentials:
    def invalid(problem: str) -> GitHubError:
        return GitHubError(Reason.SECRET_INVALID, f"Secret {secret_name} {problem}.")

    # `echo`, editors and Windows add newlines and byte-order marks.
    values = {key: value.decode("utf-8-sig", errors="replace").strip() for key, value in data.items()}
    app_id, key = values.get("github_app_id"), values.get("github_app_private_key")
    if token := values.get("github_token"):
        if app_id and key:
            raise invalid("holds both github_token and a GitHub App; remove one of them")
        if not re.fullmatch(r"[!#-&(-~]+", token):
            raise invalid("has a github_token with spaces, quotes or other invalid characters; store the token alone")
        return Token(token)
    if not (app_id and key):
        present = ", ".join(sorted(name for name, value in values.items() if value)) or "no values"
        raise invalid(f"needs github_token, or github_app_id and github_app_private_key, but has {present}")
    if not re.fullmatch(r"[\w.]+", app_id, re.ASCII):
        raise invalid("has a github_app_id with quotes or other invalid characters; store the id alone, as UTF-8")
    key = key.replace("\\n", "\n").replace("\r\n", "\n")
    if not _is_rsa_key(key):
        raise invalid(
            "has a github_app_private_key that is not an RSA key; store the App's whole .pem file with --from-file"
        )
    installation = values.get("github_app_installation_id")
    if installation and not re.fullmatch(r"[0-9]{1,18}", installation):
        raise invalid(
            "has a github_app_installation_id that is not a number; correct it, or remove it to have it looked up"
        )
    return App(app_id, key, int(installation) if installation else None)


def read_webhook_secret(data: Mapping[str, bytes]) -> bytes:
    return data.get("webhook_secret", b"").removeprefix(b"\xef\xbb\xbf").strip()


def _is_rsa_key(pem: str) -> bool:
    try:
        return isinstance(load_pem_private_key(pem.encode(), password=None), RSAPrivateKey)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False
