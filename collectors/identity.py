"""Keyed hashes, the only form in which class labels and node names leave a machine, unless a site shows its name."""

import hmac
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path

from fedgauge.collectors.notices import warn_once
from fedgauge.files import atomic_write, private_folder
from fedgauge.settings import Settings


class Pseudonyms:
    """A federation's keyed hashes of node names, machines and class labels.

    They are equal on machines that share the key, and unrelated between federations.
    """

    def __init__(self, federation: str, settings: Settings) -> None:
        key = settings.key.get_secret_value() if settings.key else _local_key(settings.data_dir)
        self._key = hmac.digest(key.encode(), federation.encode(), "sha256")

    def node(self, name: object) -> str:
        """The hash of a node's name."""
        return self._hash(f"node:{name}")

    def machine(self, name: str) -> str:
        """The hash of what identifies a machine."""
        return self._hash(f"machine:{name}")

    def label(self, name: str) -> str:
        """The hash of a class label."""
        return self._hash(f"class:{name}")

    @property
    def key_id(self) -> str:
        """A fingerprint of the key, by which the processor tells whether two sites' hashes can be compared."""
        return self._hash("key")

    def _hash(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(errors="surrogatepass"), "sha256")[:8].hex()


@cache
def _local_key(data_dir: Path) -> str:
    path = data_dir / "key"
    with suppress(OSError, ValueError):
        if key := path.read_text().strip():
            return key
    from filelock import FileLock

    key = secrets.token_hex(32)
    try:
        # Clients that start together must end up with the same key.
        with FileLock(private_folder(data_dir) / "key.lock", timeout=5, mode=0o600):
            if path.exists() and (theirs := path.read_text().strip()):
                return theirs
            with atomic_write(path) as file:
                file.write(f"{key}\n".encode())
    except (OSError, ValueError) as error:
        warn_once(
            "key",
            f"cannot keep a key in {path} ({error}), so this site will count as a new one after a restart. "
            "Set FEDGAUGE_KEY, or point FEDGAUGE_DATA_DIR at a folder that can be written.",
        )
    return key
