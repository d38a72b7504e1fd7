"""Which servers to trust."""

import ssl
from pathlib import Path


def trust(ca_file: Path | None) -> ssl.SSLContext:
    """A TLS context that trusts the authorities in `ca_file`, or else the system's, and checks the server's name."""
    return ssl.create_default_context(cafile=ca_file)


def explained(error: object) -> str:
    """Why a connection failed, with the fix where that is about TLS."""
    if isinstance(error, ssl.SSLCertVerificationError):
        fix = "Use a name that it is for, and set ca_file to its authority's certificate"
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')}). {fix}"
    return f"it does not seem to speak TLS ({error.reason})" if isinstance(error, ssl.SSLError) else str(error)
