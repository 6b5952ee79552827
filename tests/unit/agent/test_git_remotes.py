import pytest

from warmforge.agent.git.remotes import canonical_url, is_open_to_forks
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


async def test_forks_get_the_jobs_own_repository_and_nothing_from_another_host():
    urls = ("https://github.com/acme/app", "https://github.com.invalid/acme/app", "ssh://github.com/acme/app")
    assert [await is_open_to_forks(url, SERVER, "acme/app") for url in urls] == [True, False, False]
