"""The keys, certificates and kubeconfigs of one sandbox. They are made at each start and trusted by nothing else."""

from base64 import b64encode
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from bulkhead.sandbox.processes import LOOPBACK

LIFETIME = timedelta(days=365)
CONTEXT = "bulkhead-sandbox"


def write_certificates(directory: Path, address: str) -> None:
    """ca.crt; tls.crt and tls.key, which etcd and the API server share; and accounts.key, which signs tokens."""
    authority, server, accounts = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    signing = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(host)) for host in {LOOPBACK, address}])
    for name, key, extension in (("ca", authority, signing), ("tls", server, names)):
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder(_name("ca"), _name(name), key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + LIFETIME)
            .add_extension(x509.BasicConstraints(key is authority, None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), critical=False)
            .add_extension(extension, critical=key is authority)
            .sign(authority, hashes.SHA256())
        )
        (directory / f"{name}.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    for name, key in (("tls", server), ("accounts", accounts)):
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        (directory / f"{name}.key").write_bytes(key.private_bytes(*pem))


def write_kubeconfig(path: Path, server: str, authority: Path, token: str, namespace: str = "default") -> Path:
    cluster = {"server": server, "certificate-authority-data": b64encode(authority.read_bytes()).decode()}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": CONTEXT,
        "clusters": [{"name": CONTEXT, "cluster": cluster}],
        "users": [{"name": CONTEXT, "user": {"token": token}}],
        "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT, "namespace": namespace}}],
    }
    draft = path.with_name(f".{path.name}.new")
    draft.touch(mode=0o600)
    draft.write_text(yaml.safe_dump(config))
    return draft.replace(path)


def _name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"{CONTEXT}-{name}")])
