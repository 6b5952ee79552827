import asyncio

import pytest

from warmforge.agent.git.remotes import ForkPolicy, canonical_url
from warmforge.api.target import git_server

SERVER = git_server("https://www.GitHub.com:443/orgs/acme")


@pytest.mark.parametrize(
    ("url", "canonical"),
    [
        ("https://x-access-token:secret@GitHub.com/Acme/App.git/", "https://github.com/acme/app"),
        ("https://github.com/acme/.github", "https://github.com/acme/.github"),
        ("https://gitlab.example.com/Group/lib.git", "https://gitlab.example.com/Group/lib.git"),
        ("git@github.com:acme/app.git", "ssh://github.com/acme/app.git"),
        ("https://github.com/acme/app/../private", None),
        ("https://github.com/acme/app/%2e%2e/private", None),
        ("https://example.com/lib?token=secret", None),
        ("http://127.0.0.1:8000/lib", None),
        ("file:///srv/lib", None),
        ("/srv/lib", None),
        ("https://[", None),
    ],
)
def test_a_remote_has_one_name_without_secrets_or_is_not_cached(url, canonical):
    assert canonical_url(url, SERVER) == canonical


async def test_forks_get_only_their_own_repository_once_github_has_failed_to_answer():
    connections = []

    def hang_up(reader, writer):
        connections.append(writer)
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as listener:
        server = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        forks = ForkPolicy(server)
        assert not await forks.is_open(f"{server.replace('http', 'https')}/acme/app", "acme/app")
        assert not connections
        assert not await forks.is_open(f"{server}/acme/one", "acme/app")
        connections.clear()
        assert [await forks.is_open(f"{server}/acme/{name}", "acme/app") for name in ("two", "app")] == [False, True]
        assert not connections
