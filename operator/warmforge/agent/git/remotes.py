"""Which remote repositories are cached, and which of them a fork may have."""

import re
from urllib.parse import urlsplit

import aiohttp

_SHORT_SSH = re.compile(r"(?:[\w.-]+@)?([\w.-]+):(?!//)(.+)", re.ASCII)
_PLAIN_PATH = re.compile(r"(/[\w~+-][\w.~+-]*|/\.[\w-][\w.-]*){1,20}", re.ASCII)
_ANSWER_SECONDS = 5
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


async def is_open_to_forks(url: str, server: str, repository: str) -> bool:
    """Whether `url` is the job's own repository, or one that GitHub serves to anyone. In doubt, it is not.

    No other host is asked. Some show a visitor only part of a repository, and a job must not aim the agent's requests.
    """
    if url == f"{server}/{repository}":
        return True
    if not url.startswith(f"{server}/"):
        return False
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS)) as session,
            session.get(
                f"{url}/info/refs?service=git-upload-pack", headers={"Git-Protocol": "version=2"}, allow_redirects=False
            ) as answer,
        ):
            return answer.status == 200 and answer.content_type == _ADVERTISEMENT
    except (aiohttp.ClientError, OSError):
        return False
