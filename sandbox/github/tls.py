"""The authority that signs the stand-in's certificates. Only the sandbox's images and tests trust it."""

import datetime
import ipaddress
import ssl
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sandbox.store import cached

_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Warmforge sandbox")])
_PEM = serialization.Encoding.PEM


def authority_file() -> Path:
    """Its certificate. It is kept between runs, because images hold it."""

    def fill(folder: Path) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        (folder / "key.pem").touch(0o600)
        (folder / "key.pem").write_bytes(_private_pem(key))
        certificate = _builder(_NAME, key).add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        (folder / "ca.pem").write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(_PEM))

    return cached("github-authority", None, fill) / "ca.pem"


def server_context(hosts: Callable[[], Iterable[str]]) -> ssl.SSLContext:
    """Signs a certificate for the hosts at the first handshake, so that a test without a real runner pays nothing."""

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = _context_for(frozenset(hosts()))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = choose
    return context


@cache
def _context_for(hosts: frozenset[str]) -> ssl.SSLContext:
    signer = serialization.load_pem_private_key(authority_file().with_name("key.pem").read_bytes(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Stand-in GitHub")])
    names = x509.SubjectAlternativeName([_general_name(host) for host in hosts])
    certificate = _builder(subject, key).add_extension(names, critical=False).sign(signer, hashes.SHA256())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate.public_bytes(_PEM) + _private_pem(key))
        file.flush()
        context.load_cert_chain(file.name)
    return context


def _builder(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    return x509.CertificateBuilder(
        _NAME, subject, key.public_key(), x509.random_serial_number(), now - day, now + 3650 * day
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
