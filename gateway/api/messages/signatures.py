"""A thinking block's signature is its reasoning, encrypted. So reasoning that was never shown can come back."""

from msgspec import Struct

from gateway.store.encryption import Cipher

_PURPOSE = "thinking"


class Signer(Struct, frozen=True):
    """Writes and reads the signatures of one owner's thinking blocks."""

    cipher: Cipher
    owner: str

    def sign(self, reasoning: str) -> str:
        return self.cipher.to_blob(reasoning.encode(), _PURPOSE, self.owner)

    def reasoning_in(self, signature: str | None) -> str:
        return self.cipher.text_in(signature, _PURPOSE, self.owner)
