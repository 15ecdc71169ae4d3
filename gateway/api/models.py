"""`/v1/models`."""

import datetime
import time
from typing import Any

from fastapi import APIRouter
from starlette.requests import Request

from gateway.api import codex
from gateway.api.reception import visit_of
from gateway.routing.catalog import Catalog, Model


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
            # As Anthropic's SDK reads it.
            "type": "model",
            "display_name": model.name,
            "created_at": datetime.datetime.fromtimestamp(started, datetime.UTC),
            "lifecycle": "active",
            "max_input_tokens": model.context_length,
        }

    @router.get("/v1/models")
    async def list_models(request: Request) -> dict[str, Any]:
        """`models` is the same list as Codex reads it."""
        models = await catalog.listing(visit_of(request).caller)
        return {
            "object": "list",
            "has_more": False,
            "data": [*map(card, models)],
            "models": [*map(codex.catalog_entry, models)],
        }

    @router.get("/v1/models/{model:path}")
    async def retrieve_model(request: Request, model: str) -> dict[str, Any]:
        return card(await catalog.find(visit_of(request), model))

    return router
