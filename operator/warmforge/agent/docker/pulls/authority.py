"""A certificate authority that lives as long as the pod, and that only the pod's Docker daemon trusts."""

import datetime
import ipaddress
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Warmforge's layer cache")])
_SERVER = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "A registry")])


class PodAuthority:
    def __init__(self, folder: Path) -> None:
        """`folder` keeps the key through a restart, because the daemon reads its roots only once."""
        self._folder = folder
        file = folder / "authority.pem"
        if not file.exists():
            self._key = ec.generate_private_key(ec.SECP256R1())
            draft = file.with_suffix(".new")
            draft.write_bytes(self._sign(_NAME, self._key, x509.BasicConstraints(ca=True, path_length=0)))
            draft.replace(file)
        key = serialization.load_pem_private_key(file.read_bytes(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self.certificate = x509.load_pem_x509_certificate(file.read_bytes()).public_bytes(_PEM)

    def context_for(self, host: str) -> ssl.SSLContext:
        name: x509.GeneralName
        try:
            name = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        file = self._folder / "server.pem"  # the ssl module reads a key only from a file
        key = ec.generate_private_key(ec.SECP256R1())
        file.write_bytes(self._sign(_SERVER, key, x509.SubjectAlternativeName([name])))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(file)
        return context

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
        """The certificate and its key."""
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        draft = x509.CertificateBuilder(
            _NAME, subject, key.public_key(), x509.random_serial_number(), now - day, now + 365 * day
        )
        certificate = draft.add_extension(extension, critical=True).sign(self._key, hashes.SHA256())
        private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return certificate.public_bytes(_PEM) + private
