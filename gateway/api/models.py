"""`/v1/models`."""

import time
from typing import Any

from fastapi import APIRouter
from starlette.requests import Request

from gateway.api import codex
from gateway.api.reception import visit_of
from gateway.turn.catalog import Catalog, Model


def routes(catalog: Catalog) -> APIRouter:
    router = APIRouter()
    started = int(time.time())

    def card(model: Model) -> dict[str, Any]:
        return {
            "id": model.name,
            "object": "model",
            "created": started,
            "owned_by": "harmony-gateway",
            "max_model_len": model.context_length,
        }

    @router.get("/v1/models")
    async def list_models(request: Request) -> dict[str, Any]:
        """`models` is the same list as Codex reads it."""
        models = await catalog.listing(visit_of(request).caller)
        return {"object": "list", "data": [*map(card, models)], "models": [*map(codex.catalog_entry, models)]}

    @router.get("/v1/models/{model:path}")
    async def retrieve_model(request: Request, model: str) -> dict[str, Any]:
        return card(await catalog.find(visit_of(request), model))

    return router
