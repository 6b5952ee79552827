import re

import pytest

from warmforge.app_setup import addresses
from warmforge.errors import UserError

COM = "https://api.github.com"


@pytest.mark.parametrize(
    ("pasted", "url", "api_url"),
    [
        (" HTTPS://www.GitHub.com/Acme/\n", "https://github.com/acme", COM),
        ("github.com/acme?tab=repositories", "https://github.com/acme", COM),
        ("http://github.com/orgs/acme/people", "https://github.com/acme", COM),
        ("https://github.com/organizations/acme/settings/apps", "https://github.com/acme", COM),
        ("https://github.com/acme/app/tree/main#readme", "https://github.com/acme/app", COM),
        ("https://me:token@github.com/acme/App.git/", "https://github.com/acme/app", COM),
        ("git@github.com:acme/app.git", "https://github.com/acme/app", COM),
        ("ssh://git@ghes.test:2222/acme/app.git", "https://ghes.test/acme/app", "https://ghes.test/api/v3"),
        ("https://octo.ghe.com/acme", "https://octo.ghe.com/acme", "https://api.octo.ghe.com"),
        ("http://ghes:8080/acme", "http://ghes:8080/acme", "http://ghes:8080/api/v3"),
    ],
)
def test_addresses_as_people_paste_them(pasted, url, api_url):
    link = addresses.github_settings(pasted, None, "github")
    assert (link.url, link.target.api_url) == (url, api_url)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *(
            ((url, None, "github"), "such as https://github.com/acme")
            for url in ("", "acme", "acme/app", "github.com", "ftp://h/a", "https://[/a", 'github.com/a"><b')
        ),
        (("github.com/enterprises/acme", None, "github"), "Enterprises are not supported"),
        (("github.com/acme", "api.github.com", "github"), "--api-url"),
        (("github.com/acme", None, "My Secret"), "--secret-name"),
    ],
)
def test_bad_input_names_the_fix(arguments, words):
    with pytest.raises(UserError, match=re.escape(words)):
        addresses.github_settings(*arguments)


def test_webhook_addresses():
    for pasted in ("ci.example.com", "https://ci.example.com/", " https://ci.example.com/webhook/"):
        assert addresses.webhook_url(pasted) == "https://ci.example.com/webhook"
    for pasted in ("", "http://localhost:8080/webhook", "127.0.0.1", "ftp://ci.example.com"):
        with pytest.raises(UserError):
            addresses.webhook_url(pasted)
