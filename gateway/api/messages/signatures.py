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
        """Clients return any signature unread, so one from another server is no error."""
        return (self.sealer.from_blob(signature, _PURPOSE, self.owner) or b"").decode() if signature else ""
