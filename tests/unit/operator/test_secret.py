import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from warmforge.api.reasons import Reason
from warmforge.github.credentials import App, Token, read_credentials, read_webhook_secret
from warmforge.github.errors import GitHubError

BOM = b"\xef\xbb\xbf"
# Short, because checking a key takes time and nothing is signed with this one.
PEM = rsa.generate_private_key(65537, 1024).private_bytes(
    Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()
)
NOT_RSA = ed25519.Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
APP = {"github_app_id": b"12\n", "github_app_private_key": PEM}


@pytest.mark.parametrize("saved", [b"s3cret", b"s3cret\n", b" s3cret\r\n", BOM + b"s3cret\r\n"])
def test_tokens_and_webhook_secrets_as_editors_save_them(saved):
    assert read_credentials("github", {"github_token": saved, "github_app_id": b""}) == Token("s3cret")
    assert read_webhook_secret({"webhook_secret": saved}) == b"s3cret"


@pytest.mark.parametrize(
    "saved",
    [PEM, BOM + PEM.replace(b"\n", b"\r\n"), PEM.replace(b"\n", b"\\n")],
    ids=["as downloaded", "from Windows", "on one line"],
)
def test_keys_as_people_save_them(saved):
    app = read_credentials("github", APP | {"github_app_private_key": saved})
    assert (app.id, app.private_key.strip(), app.installation_id) == ("12", PEM.decode().strip(), None)


def test_an_installation_id_is_read():
    assert read_credentials("github", APP | {"github_app_installation_id": b"34\n"}).installation_id == 34


@pytest.mark.parametrize(
    ("data", "named"),
    [
        ({}, "no values"),
        ({"token": b"s3cret"}, "but has token"),
        ({"github_token": b"\n"}, "needs github_token"),
        ({"github_token": b"Bearer s3cret"}, "token alone"),
        ({"github_token": "s3cret".encode("utf-16")}, "invalid characters"),
        ({"github_token": b'"s3cret"'}, "quotes"),
        (APP | {"github_app_id": b'"12"'}, "id alone"),
        ({"github_app_id": b"12"}, "github_app_private_key"),
        (APP | {"github_token": b"s3cret"}, "both"),
        (APP | {"github_app_private_key": b"s3cret.pem"}, "--from-file"),
        (APP | {"github_app_private_key": PEM[:200]}, "whole .pem"),
        (APP | {"github_app_private_key": NOT_RSA}, "RSA"),
        (APP | {"github_app_installation_id": b"acme"}, "github_app_installation_id"),
    ],
)
def test_a_bad_secret_says_what_to_fix_and_shows_no_value(data, named):
    with pytest.raises(GitHubError, match="Secret github ") as raised:
        read_credentials("github", data)
    assert raised.value.cause.reason is Reason.SECRET_INVALID
    assert named in str(raised.value)
    assert "s3cret" not in str(raised.value)
    assert "BEGIN" not in str(raised.value)


def test_credentials_stay_out_of_logs():
    assert "s3cret" not in repr([Token("s3cret"), App("12", "s3cret", None)])
