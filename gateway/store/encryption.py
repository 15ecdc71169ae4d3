"""Authenticated encryption under the server secret. Data for one owner and purpose decrypts for no other."""

import base64
import contextlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12
_BLOB_PREFIX = "hg1."


class Cipher:
    """Encrypts with the first of the server secrets, and decrypts with any of them."""

    def __init__(self, server_secrets: Sequence[str]) -> None:
        # Copying a keyed state costs a fraction of keying a new one.
        self._keyed = [hmac.new(secret.encode(), digestmod="sha256") for secret in server_secrets]

    def derive(self, *context: str) -> list[bytes]:
        """Returns 256 bits for this context from each secret. Stored data depends on the exact words of a context."""
        label = "\0".join(context).encode()
        states = [keyed.copy() for keyed in self._keyed]
        for state in states:
            state.update(label)
        return [state.digest() for state in states]

    def encrypt(self, data: bytes, *context: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + AESGCM(self.derive("key", *context)[0]).encrypt(nonce, data, None)

    def decrypt(self, ciphertext: bytes, *context: str) -> bytes | None:
        for key in self.derive("key", *context):
            with contextlib.suppress(InvalidTag, ValueError):
                return AESGCM(key).decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], None)
        return None

    def to_blob(self, data: bytes, purpose: str, owner: str) -> str:
        """Encrypts data into a string for a client to keep."""
        return _BLOB_PREFIX + base64.urlsafe_b64encode(self.encrypt(data, purpose, owner)).decode()

    def from_blob(self, blob: str, purpose: str, owner: str) -> bytes | None:
        try:
            return self.decrypt(base64.urlsafe_b64decode(blob.removeprefix(_BLOB_PREFIX)), purpose, owner)
        except ValueError:
            return None

    def text_in(self, blob: str | None, purpose: str, owner: str) -> str:
        """Returns "" for a blob that does not decrypt: clients return any blob unread, also another server's."""
        return (self.from_blob(blob, purpose, owner) or b"").decode() if blob else ""


def secret_in(file: Path) -> str:
    """Makes the file if it is missing. Processes that start together all end up with the same secret."""
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, contextlib.suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(32) + "\n")
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, file)
    return file.read_text().strip()
