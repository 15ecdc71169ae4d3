"""`/v1/models`, `/health` and `/ready`."""

import time
from typing import Any

from fastapi import APIRouter

from gateway.api import codex
from gateway.turn.catalog import Catalog


def routes(catalog: Catalog) -> APIRouter:
    router = APIRouter()
    started = int(time.time())

    async def card(name: str | None) -> dict[str, Any]:
        model = await catalog.find(name)
        return {
            "id": model.name,
            "object": "model",
            "created": started,
            "owned_by": "harmony-gateway",
            "max_model_len": model.context_length,
        }

    @router.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        """`models` is the same list as Codex reads it."""
        return {"object": "list", "data": [await card(None)], "models": [codex.catalog_entry(await catalog.find(None))]}

    @router.get("/v1/models/{model:path}")
    async def retrieve_model(model: str) -> dict[str, Any]:
        return await card(model)

    @router.get("/health")
    async def health() -> dict[str, str]:
        """The gateway is alive."""
        return {"status": "ok"}

    @router.get("/ready")
    async def ready() -> dict[str, str]:
        """The engine answers; 503 if not."""
        await catalog.check_ready()
        return {"status": "ready"}

    return router
