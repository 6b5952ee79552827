"""Which remote repositories are cached, and which of them a fork may have."""

import re
from urllib.parse import urlsplit

import aiohttp

_SHORT_SSH = re.compile(r"(?:[\w.-]+@)?([\w.-]+):(?!//)(.+)", re.ASCII)
_PLAIN_PATH = re.compile(r"(/[\w~+-][\w.~+-]*|/\.[\w-][\w.-]*){1,20}", re.ASCII)
_ANSWER_SECONDS = 3
_MAX_QUESTIONS = 512
_ADVERTISEMENT = "application/x-git-upload-pack-advertisement"


def canonical_url(url: str, server: str) -> str | None:
    """The URL without credentials. None if it is not cached, as that of a test's own server on plain HTTP."""
    if short := _SHORT_SSH.fullmatch(url):
        url = f"ssh://{short[1]}/{short[2].lstrip('/')}"
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
    path = parts.path.rstrip("/")
    if parts.query or parts.fragment or len(url) > 1000 or not _PLAIN_PATH.fullmatch(path):
        return None
    if origin == server:  # GitHub ignores case and the ending
        return origin + path.lower().removesuffix(".git")
    return origin + path if parts.scheme in ("https", "ssh") and parts.hostname else None


class ForkPolicy:
    """Forks get the job's own repository, and those that GitHub serves to anyone. In doubt, they get nothing.

    No other host is asked. Some show a visitor only part of a repository, and a job must not aim the agent's requests.
    """

    def __init__(self, server: str) -> None:
        self._server = server
        self._public: dict[str, bool] = {}
        self._may_ask = True

    async def is_open(self, url: str, repository: str) -> bool:
        if url == f"{self._server}/{repository}":
            return True
        is_new = url not in self._public and len(self._public) < _MAX_QUESTIONS
        if is_new and self._may_ask and url.startswith(f"{self._server}/"):
            try:
                self._public[url] = await _serves_anyone(url)
            except (aiohttp.ClientError, OSError):
                self._may_ask = False  # or each submodule would wait for the same timeout
        return self._public.get(url, False)


async def _serves_anyone(url: str) -> bool:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS)) as session,
        session.get(
            f"{url}/info/refs?service=git-upload-pack", headers={"Git-Protocol": "version=2"}, allow_redirects=False
        ) as answer,
    ):
        return answer.status == 200 and answer.content_type == _ADVERTISEMENT
