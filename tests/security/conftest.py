from types import SimpleNamespace

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from support.environment import service


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    """Certificates for 127.0.0.1 alone, made anew for each run, and an authority that did not sign them."""
    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    # Java reads a key only as PKCS #8.
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    cert = issued.cert_chain_pems[0].bytes()
    contents = {"ca": authority.cert_pem.bytes(), "stranger": trustme.CA().cert_pem.bytes()}
    contents |= {"cert": cert, "key": key, "both": key + cert}
    for name, content in contents.items():
        (folder / f"{name}.pem").touch(mode=0o600)  # newer InfluxDB refuses a key that others can read
        (folder / f"{name}.pem").write_bytes(content)
    return SimpleNamespace(**{name: str(folder / f"{name}.pem") for name in contents})


@pytest.fixture(scope="package")
def unguarded(tmp_path_factory):
    """`fedgauge up` with no settings."""
    folder = tmp_path_factory.mktemp("unguarded")
    with service("up", "--port", 0, env={"FEDGAUGE_DATA_DIR": str(folder)}, log=folder / "log") as up:
        yield up
