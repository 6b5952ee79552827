"""The certificate of the agents' port. Each pod pins it, so a Secret keeps it across restarts and upgrades."""

import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from warmforge.cluster.client import Cluster, ClusterError
from warmforge.cluster.kinds import SECRETS
from warmforge.protocol.pod import OPERATOR_TLS_NAME

SECRET_NAME = "warmforge-tls"
LIFE = timedelta(days=30 * 365)  # an expiry would stop every pool at once; deleting the Secret replaces it


@dataclass(frozen=True, slots=True)
class ServerCertificate:
    certificate: str
    key: str = field(repr=False)

    def server_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        with tempfile.NamedTemporaryFile("w") as file:  # the ssl module reads keys only from files
            file.write(self.key + self.certificate)
            file.flush()
            context.load_cert_chain(file.name)
        return context


def generate() -> ServerCertificate:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, OPERATOR_TLS_NAME)])
    now = datetime.now(UTC)  # not the injected clock: TLS checks these dates against the system's
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - timedelta(days=1), now + LIFE
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(OPERATOR_TLS_NAME)]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return ServerCertificate(certificate.public_bytes(pem).decode(), private.decode())


async def load_or_create(cluster: Cluster) -> ServerCertificate:
    if stored := await cluster.secret(SECRET_NAME):
        if not {"tls.crt", "tls.key"} <= stored.keys():
            raise ClusterError(
                0, f"Secret {SECRET_NAME} lacks tls.crt or tls.key. Delete it, and the operator creates another."
            )
        return ServerCertificate(stored["tls.crt"].decode(), stored["tls.key"].decode())
    created = generate()
    secret = {
        "metadata": {"name": SECRET_NAME, "labels": {"app.kubernetes.io/managed-by": "warmforge"}},
        "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": created.certificate, "tls.key": created.key},
    }
    await cluster.create(SECRETS, secret)
    return created
