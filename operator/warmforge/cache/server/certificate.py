"""The certificate of the shared cache's TLS port, derived from the key that signs tokens.

So the operator and every replica compute the same certificate, and no further secret has to be made, mounted or
renewed.
"""

import hmac
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_NAME = "warmforge-cache"
_PURPOSE = b"tls key 1"  # differs from everything else that the key signs, such as tokens and verdicts
_VALID = (datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC))


def certificate(key: bytes) -> str:
    """The certificate as PEM. Ed25519 signs without randomness, so the result is the same each time."""
    private = _private_key(key)
    public, name = private.public_key(), x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, _NAME)])
    signed = (
        x509.CertificateBuilder(name, name, public, 1, *_VALID)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(_NAME)]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(private, None)
    )
    return signed.public_bytes(serialization.Encoding.PEM).decode()


def with_private_key(key: bytes) -> bytes:
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate(key).encode() + _private_key(key).private_bytes(*form)


def _private_key(key: bytes) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(hmac.digest(key, _PURPOSE, "sha256"))
