import pytest

from warmforge.cache.server import authentication
from warmforge.cache.server.authentication import Authenticator
from warmforge.protocol import grants
from warmforge.protocol.scopes import CacheAccess

KEY = b"k" * 64
MAIN = CacheAccess(repository="acme/app", read=("trusted",), write="trusted")


def bearer(expires_at, key=KEY):
    return f"Bearer {grants.issue(key, MAIN, expires_at)}"


def test_a_remembered_token_still_expires_and_still_names_one_repository():
    now = [0]
    authenticator = Authenticator(KEY, (), lambda: now[0])
    assert authenticator.admit("acme/app", bearer(10)) == MAIN
    assert authenticator.admit("acme/other", bearer(10)).status == 403
    now[0] = 10
    assert "expired" in authenticator.admit("acme/app", bearer(10)).reason


@pytest.mark.parametrize(
    "header",
    [bearer(10, b"another key"), "Bearer", "Bearer é", "Basic é", "Basic a", "Basic Ov8=", "Digest a", "a" * 9999],
)
def test_a_bad_token_is_refused_even_for_a_public_repository(header):
    assert Authenticator(KEY, ["acme/app"], lambda: 0).admit("acme/app", header).status == 401


def test_a_token_is_verified_once_until_newer_ones_push_it_out(monkeypatch):
    verified, verify = [], grants.verify
    monkeypatch.setattr(grants, "verify", lambda key, token: verified.append(token) or verify(key, token))
    monkeypatch.setattr(authentication, "_MAX_REMEMBERED", 2)
    authenticator = Authenticator(KEY, (), lambda: 0)
    assert [authenticator.admit("acme/app", bearer(expires_at)) for expires_at in (1, 1, 2, 1, 3, 1)] == [MAIN] * 6
    assert [verify(KEY, token).expires_at for token in verified] == [1, 2, 3, 1]
