"""What a credential may do, found out without changing anything."""

from collections.abc import Mapping
from dataclasses import dataclass

from warmforge.github import models
from warmforge.github.client import GitHubClient
from warmforge.github.credentials import App
from warmforge.github.limits import REGISTRATION
from warmforge.github.models import RunnerGroup
from warmforge.github.session import permission_error


@dataclass(frozen=True, slots=True)
class CredentialRights:
    """Both fields are None for a fine-grained token, whose permissions GitHub does not reveal."""

    permissions: Mapping[str, str] | None  # of an App
    scopes: frozenset[str] | None  # of a classic token


class PermissionChecker(GitHubClient):
    async def grants(self) -> CredentialRights:
        """What GitHub has granted to the credential. Raises GitHubError if GitHub refuses the credential."""
        reply = await self._session.call(lambda api: api.requester.get_rate_limits())  # costs no quota
        if isinstance(self._session.credentials, App):
            return CredentialRights(self._session.app_permissions, None)
        scopes = reply.headers.get("x-oauth-scopes")
        return CredentialRights(None, None if scopes is None else frozenset(scopes.replace(",", " ").split()))

    async def try_registering(self) -> None:
        """Raises if the credential may not register runners.

        The request is invalid on purpose. GitHub checks the permission first (403 or 404), and the body after (422).
        """
        operation = self._request_jit_config({"labels": []})
        reply = await self._session.call(operation, retry=False, resource=REGISTRATION)
        if reply.status in (403, 404):
            raise permission_error(reply, "registering a runner", self._runner_rights)

    async def selected_repositories(self, group: RunnerGroup) -> set[str]:
        path = f"{self.target.path}/actions/runner-groups/{group.id}/repositories"
        found = await self._read.all(path, "repositories", models.parse_repository, self._runner_rights)
        return {repository.name for repository in found}
