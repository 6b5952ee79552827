"""Turns the URLs that a user pastes into a pool's `github` settings and a webhook's URL."""

import re
from urllib.parse import SplitResult, urlsplit

from pydantic import ValidationError

from warmforge.api.pool import GitHub
from warmforge.errors import UserError

_EXPECTED_FORM = "Write the address of an organization or a repository, such as https://github.com/acme."
_FIXES = {
    "apiUrl": "--api-url must be the root of the REST API, such as https://ghes.example.com/api/v3.",
    "secretName": "--secret-name must be a Kubernetes name: lower-case letters, digits, '-' and '.'.",
}


def github_settings(pasted: str, api_url: str | None, secret_name: str) -> GitHub:
    """Accepts any page of an organization or a repository, or a clone URL such as git@github.com:acme/app.git."""
    text = re.sub(r"^(?:ssh://)?[\w.-]+@([\w.-]+)(?::[0-9]+/|[:/])", r"https://\1/", pasted.strip())
    parts = _split(text)
    path = [segment for segment in parts.path.lower().split("/") if segment] if parts else []
    if path[:1] == ["enterprises"]:
        raise UserError(f"Enterprises are not supported. {_EXPECTED_FORM}")
    path = path[1:2] if path[:1] in (["orgs"], ["organizations"]) else path[:2]
    if parts is None or not path or ("://" not in text and "." not in parts.netloc):
        raise UserError(f"That is not a GitHub address. {_EXPECTED_FORM}")
    host = re.sub(r"^www\.(?=github\.com$)", "", parts.netloc.rpartition("@")[2].lower())
    scheme = "https" if host == "github.com" or host.endswith(".ghe.com") else parts.scheme
    url = f"{scheme}://{host}/{'/'.join(path).removesuffix('.git')}"
    try:
        return GitHub.model_validate({"url": url, "apiUrl": api_url and api_url.strip(), "secretName": secret_name})
    except ValidationError as error:
        raise UserError(
            _FIXES.get(str(error.errors()[0]["loc"][0]), f"That is not a GitHub address. {_EXPECTED_FORM}")
        ) from None


def webhook_url(pasted: str) -> str:
    parts = _split(pasted.strip())
    if parts is None or re.fullmatch(r"localhost|127\.[0-9.]+|::1", parts.hostname or ""):
        raise UserError(
            "--webhook-url must be an address that GitHub can reach, such as https://ci.example.com/webhook."
        )
    return parts._replace(path=parts.path.rstrip("/") or "/webhook", fragment="").geturl()


def _split(text: str) -> SplitResult | None:
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
    except ValueError:
        return None
    return parts if parts.scheme in ("http", "https") and parts.hostname and not re.search(r"\s", text) else None
