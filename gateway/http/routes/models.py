"""`/v1/models`."""

import datetime
import time
from typing import Any

from fastapi import APIRouter
from starlette.requests import Request

from gateway.api import codex
from gateway.http.middleware import context_of, runtime_of
from gateway.routing.catalog import Model


def routes() -> APIRouter:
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
        models = await runtime_of(request).catalog.listing(context_of(request).caller)
        return {
            "object": "list",
            "has_more": False,
            "data": [*map(card, models)],
            "models": [*map(codex.catalog_entry, models)],
        }

    @router.get("/v1/models/{model:path}")
    async def retrieve_model(request: Request, model: str) -> dict[str, Any]:
        catalog = runtime_of(request).catalog
        return card(await catalog.ready_model(await catalog.resolve(context_of(request).caller, model)))

    return router
