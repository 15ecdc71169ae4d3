"""Finds out which engine is behind a URL, and which of its models is meant."""

import importlib
import typing

import msgspec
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


def means(asked: str, name: str) -> bool:
    """Whether `asked` is another spelling of the model's `name`. Another owner's model of that name is a fine-tune."""
    return asked == short_name(name) or ("/" not in name and asked == f"openai/{name}")


async def find_model(transport: Transport, settings: EngineSettings, name: str | None) -> ModelCard:
    """Without a `name`, the first that the engine lists."""
    listing = await transport.ask("/v1/models") or {}
    cards = [msgspec.convert(card, ModelCard) for card in listing.get("data") or () if isinstance(card, dict)]
    if not cards:
        if name and settings.engine:
            return ModelCard(name)
        raise EngineUnavailable(
            f"The server at {transport.url} lists no model at /v1/models. "
            "Check the URL, or set --engine, --model-name and --context-length."
        )
    if name is None or len(cards) == 1:
        return cards[0]
    found = [card for card in cards if card.id == name] or [card for card in cards if means(name, card.id)]
    if len(found) != 1:
        listed = ", ".join(repr(card.id) for card in cards)
        raise EngineUnavailable(f"The engine at {transport.url} does not serve {name!r}. It lists {listed}.")
    # A LoRA adapter has its parent's context length.
    parent = next((card for card in cards if card.id == found[0].parent), found[0])
    return replace(found[0], max_model_len=found[0].max_model_len or parent.max_model_len)


async def describe(transport: Transport, settings: EngineSettings, card: ModelCard) -> tuple[type[Engine], Description]:
    """The operator's settings outrank what the engine says."""
    kind = settings.engine or _KIND_OF_OWNER.get(str(card.owned_by), str(card.owned_by))
    if kind not in ADAPTERS:
        raise EngineUnavailable(
            f"The server at {transport.url} is not known as any of {', '.join(ADAPTERS)} (its model's owner is "
            f"{kind[:50]!r}). If one of them is behind it, name it with --engine."
        )
    about = await ADAPTERS[kind].describe(transport, card)
    lengths = [length for length in (settings.context_length, about.context_length) if isinstance(length, int)]
    if not lengths:
        raise EngineUnavailable(
            f"The engine at {transport.url} reports no context length; set it with --context-length."
        )
    version = settings.engine_version or (about.version and str(about.version))
    return ADAPTERS[kind], replace(about, context_length=min(lengths), version=version)
