"""Registering a GitHub App from a manifest. These calls carry no credential, as there is none yet."""

from dataclasses import dataclass, field
from urllib.parse import quote

import tenacity

from warmforge.api.reasons import Reason
from warmforge.api.target import Target
from warmforge.api.values import Json
from warmforge.clock import Clock
from warmforge.github.errors import GitHubError
from warmforge.github.session import GitHubSession, rest

_LONGEST_NAME = 34


@dataclass(frozen=True, slots=True)
class NewApp:
    id: int
    name: str
    owner: str
    page: str
    private_key: str = field(repr=False)
    webhook_secret: str | None = field(repr=False)


def runner_permission(target: Target) -> str:
    return "administration" if target.is_repository else "organization_self_hosted_runners"


def manifest(target: Target, homepage: str, *, reruns: bool, webhook_url: str | None) -> Json:
    permissions = {runner_permission(target): "write", "actions": "write" if reruns else "read", "metadata": "read"}
    # GitHub refuses hook_attributes without a URL, even for an inactive webhook.
    hook = {"hook_attributes": {"url": webhook_url}, "default_events": ["workflow_job"]} if webhook_url else {}
    return {
        "name": f"warmforge-{target.scope.replace('/', '-')}"[:_LONGEST_NAME],
        "description": f"Registers Warmforge's runners for {target.scope}, and reads its queue of jobs.",
        "url": homepage,
        "public": False,
        "default_permissions": permissions,
        **hook,
    }


async def owner_is_organization(target: Target) -> bool | None:
    """None if GitHub hides the owner from anonymous callers: on ghe.com, for managed users, or in private mode."""
    reply = await GitHubSession(target, None, Clock()).call(lambda api: api.get_user(target.owner).complete())
    if not isinstance(reply.data, dict):
        raise GitHubError(Reason.GITHUB_UNAVAILABLE, f"{target.api_url} does not answer as GitHub does.")
    return reply.data.get("type") == "Organization" if reply.status == 200 else None


@tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, GitHubError) and error.transient),
    stop=tenacity.stop_after_attempt(4),
    wait=tenacity.wait_exponential(0.5),
    reraise=True,
)
async def redeem(target: Target, code: str) -> NewApp:
    """Trades the code that GitHub gave the browser for the App's private key. A code works only once."""
    operation = rest("POST", f"/app-manifests/{quote(code, safe='')}/conversions")
    reply = await GitHubSession(target, None, Clock()).call(operation, retry=False)
    try:
        data = reply.data
        owner = data["owner"].get("login", "").lower()
        return NewApp(data["id"], data["name"], owner, data["html_url"], data["pem"], data.get("webhook_secret"))
    except (KeyError, TypeError):
        message = f"GitHub answered {reply.status} ({reply.message})."
        raise GitHubError(Reason.CREDENTIAL_REFUSED, message, reply.status) from None
