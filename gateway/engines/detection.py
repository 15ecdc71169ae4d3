"""Finds out which engine is behind a URL, and which models it serves."""

import importlib
import typing
from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.config import short_name
from gateway.config.tables import EngineSettings
from gateway.config.values import EngineKind
from gateway.core.errors import EngineUnavailable
from gateway.engines.base import Description, Engine, ModelCard
from gateway.engines.transport import Transport

# `EngineKind` is the registry: each of its names is a module of this package.
ADAPTERS: dict[str, type[Engine]] = {
    kind: importlib.import_module(f"gateway.engines.{kind}").ADAPTER for kind in typing.get_args(EngineKind)
}
# A model's card names its engine as the owner. These owners are not spelled like their engine's kind.
_KIND_OF_OWNER = {"vllm-frontend-rs": "vllm"}


def spellings(name: str) -> tuple[str, str]:
    """Returns the ways to write a model's name. Another owner's model of that name is a fine-tune."""
    return name, short_name(name) if "/" in name else f"openai/{name}"


class Listing(Struct, frozen=True):
    """Holds what an engine's `/v1/models` has said."""

    # By each name that the engine takes, in its order.
    cards: dict[str, ModelCard] = {}
    # The model that it listed alone, if it still has it. That one may be given any name.
    only_model: str | None = None

    def find(self, name: str | None) -> str | None:
        """Returns the engine's own name for the operator's, or its first model for none."""
        if name is None or name in self.cards:
            return name or next(iter(self.cards), None)
        found = [own for own in self.cards if name in spellings(own)]
        return found[0] if len(found) == 1 else self.only_model

    def base_of(self, name: str) -> ModelCard:
        """Returns the first card of the weights that a second name or a LoRA adapter stands on."""
        card = self.cards[name]
        if card.parent:
            # vLLM takes any text for the parent of an adapter that it is started with.
            card = self.cards.get(card.parent) or next(iter(self.cards.values()))
        if not (card.root or card.max_model_len):
            # A router lists unrelated models like this.
            return card
        return next(each for each in self.cards.values() if each == replace(card, id=each.id))

    def relatives(self, name: str) -> list[str]:
        """Returns all names and adapters of the same weights."""
        base = self.base_of(name)
        return [other for other in self.cards if self.base_of(other) == base]


class Detected(Struct, frozen=True):
    """Says how to speak to an engine about one base model."""

    adapter: type[Engine]
    description: Description


async def list_models(transport: Transport, settings: EngineSettings, names: Iterable[str], last: Listing) -> Listing:
    """The operator's `names` stand in where a server lists nothing."""
    reply = await transport.ask("/v1/models") or {}
    cards = [msgspec.convert(card, ModelCard) for card in reply.get("data") or () if isinstance(card, dict)]
    if not cards and settings.engine:
        cards = [ModelCard(name) for name in names]
    if not cards:
        raise EngineUnavailable(
            f"The server at {transport.url} lists no model at /v1/models. "
            "Check the URL, or set --engine, --model-name and --context-length."
        )
    by_name = {name: card for card in cards for name in (card.id, *(card.aliases or ()))}
    only_model = cards[0].id if len(cards) == 1 else last.only_model
    return Listing(by_name, only_model if only_model in by_name else None)


async def detect(transport: Transport, settings: EngineSettings, card: ModelCard, last: Detected | None) -> Detected:
    """The operator's settings outrank what the engine says. `last` is from since the engine was last down."""
    kind = settings.engine or _KIND_OF_OWNER.get(str(card.owned_by), str(card.owned_by))
    if kind not in ADAPTERS:
        raise EngineUnavailable(
            f"The server at {transport.url} is not known as any of {', '.join(ADAPTERS)} (its model's owner is "
            f"{kind[:50]!r}). If one of them is behind it, name it with --engine."
        )
    adapter = ADAPTERS[kind]
    about = await adapter.describe(transport, card)
    if about.ranks is None:
        # The question leaves a refusal in the engine's log, and an engine with one rank gets no more while it runs.
        has_one = last and last.description.ranks == () and not last.description.is_partial
        ranks = () if has_one else await adapter.find_ranks(transport, card)
        about = replace(about, ranks=ranks or (), is_partial=about.is_partial or ranks is None)
    version = settings.engine_version or (about.version and str(about.version))
    length = about.context_length if isinstance(about.context_length, int) else None
    return Detected(adapter, replace(about, version=version, context_length=length))
