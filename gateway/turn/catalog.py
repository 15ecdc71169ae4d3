"""The model on offer, and the names that it answers to."""

from msgspec import Struct

from gateway.engines.backend import Backend
from gateway.errors import ModelNotFound
from gateway.settings import Settings


class Model(Struct, frozen=True):
    name: str
    context_length: int


class Catalog:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self._backend = backend
        self._settings = settings

    async def find(self, asked: str | None) -> Model:
        engine = await self._backend.engine()
        name = self._settings.model_name or engine.description.model
        # `gpt-oss-20b` means `openai/gpt-oss-20b`, and the demo stands in for any gpt-oss.
        if asked and _short(asked) != _short(name) and not (self._settings.demo and "gpt-oss" in asked):
            raise ModelNotFound(
                f"The model {asked[:200]!r} does not exist. This gateway serves {name!r}.", param="model"
            )
        return Model(name, engine.context_length)

    async def check_ready(self) -> None:
        await self._backend.check()


def _short(name: str) -> str:
    return name.rpartition("/")[2]
