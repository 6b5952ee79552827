"""What a credential may do, found out without changing anything."""

from collections.abc import Mapping
from dataclasses import dataclass

from warmforge.github import models
from warmforge.github.client import GitHubClient
from warmforge.github.conditional import denied
from warmforge.github.credentials import App
from warmforge.github.limits import REGISTRATION
from warmforge.github.models import RunnerGroup


@dataclass(frozen=True, slots=True)
class CredentialRights:
    """A fine-grained token has neither, because GitHub does not tell its permissions."""

    permissions: Mapping[str, str] | None  # an App's
    scopes: frozenset[str] | None  # a classic token's


class PermissionChecker(GitHubClient):
    async def grants(self) -> CredentialRights:
        """Raises if GitHub refuses the credential."""
        reply = await self._transport.call("GET", "/rate_limit")  # free, and open to any credential
        if isinstance(self._transport.credentials, App):
            return CredentialRights(self._transport.app_permissions, None)
        scopes = reply.headers.get("x-oauth-scopes")
        return CredentialRights(None, None if scopes is None else frozenset(scopes.replace(",", " ").split()))

    async def try_registering(self) -> None:
        """Asks for a runner with no name and no label. Only a caller with the right is told that this is invalid."""
        path = f"{self._runners('')}/generate-jitconfig"
        reply = await self._transport.call("POST", path, body={"labels": []}, bucket=REGISTRATION)
        if reply.status in (403, 404):
            raise denied(reply, "registering a runner", self._runner_rights)

    async def selected_repositories(self, group: RunnerGroup) -> set[str]:
        path = f"{self.target.path}/actions/runner-groups/{group.id}/repositories"
        found = await self._read.all(path, "repositories", models.parse_repository, self._runner_rights)
        return {repository.name for repository in found}
