"""Where on GitHub a pool's runners register, worked out from the URL that a person pasted."""

from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import SplitResult, urlsplit


@dataclass(frozen=True, slots=True)
class Target:
    api_url: str
    scope: str  # "acme" or "acme/app", in lower case as GitHub ignores it
    secret_name: str

    @property
    def owner(self) -> str:
        return self.scope.partition("/")[0]

    @property
    def is_repository(self) -> bool:
        return "/" in self.scope

    @property
    def path(self) -> str:
        return f"/repos/{self.scope}" if self.is_repository else f"/orgs/{self.scope}"

    def same_owner(self, repository: str) -> bool:
        return repository.partition("/")[0] == self.owner

    def covers(self, repository: str) -> bool:
        return self.scope in (repository, repository.partition("/")[0])


@lru_cache(maxsize=1024)
def parse_target(url: str, api_url: str | None, secret_name: str) -> Target:
    parts = urlsplit(url.strip().lower())
    scope = parts.path.strip("/").removeprefix("orgs/")
    if "/" in scope:
        scope = scope.removesuffix(".git")
    host = _host(parts).removeprefix("www.")
    if api_url:
        given = urlsplit(api_url.strip())
        root = f"{given.scheme}://{_host(given)}{given.path.rstrip('/')}"
    elif host == "github.com" or host.endswith(".ghe.com"):
        root = f"https://api.{host}"
    else:
        root = f"{parts.scheme}://{_host(parts)}/api/v3"
    return Target(root, scope, secret_name)


def git_server(url: str) -> str:
    """The start of the URLs from which jobs clone, such as `https://github.com`."""
    parts = urlsplit(url.strip().lower())
    return f"{parts.scheme}://{_host(parts).removeprefix('www.')}"


def _host(url: SplitResult) -> str:
    """Normalized, because two pools count as being on the same GitHub only if their API URLs are equal."""
    return url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
