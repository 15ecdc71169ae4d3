"""A thinking block's signature is its reasoning, sealed. So reasoning that was never shown can come back."""

from msgspec import Struct

from gateway.store.sealing import Sealer

_PURPOSE = "thinking"


class Signer(Struct, frozen=True):
    sealer: Sealer
    owner: str

    def sign(self, reasoning: str) -> str:
        return self.sealer.to_blob(reasoning.encode(), _PURPOSE, self.owner)

    def reasoning_in(self, signature: str | None) -> str:
        return self.sealer.text_in(signature, _PURPOSE, self.owner)
