"""The FastAPI application."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from pydantic.json_schema import models_json_schema
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from gateway.api.body import RequestModel
from gateway.api.inspector.dialects import AnyRequest
from gateway.http.middleware import RequestContextMiddleware
from gateway.http.routes import (
    batches,
    conversations,
    files,
    generation,
    inspector,
    models,
    probes,
    responses,
    tokenizer,
)
from gateway.http.runtime import Runtime
from gateway.jobs.batches import RunningBatches
from gateway.jobs.responses import RunningResponses
from gateway.limits.admission import Admission
from gateway.store.store import Store
from gateway.telemetry.observer import Observer


class _App(FastAPI):
    """Is FastAPI with one path for errors, and with an OpenAPI document that knows the bodies that routes read."""

    bodies: Sequence[type[RequestModel]] = ()

    def build_middleware_stack(self) -> ASGIApp:
        """Leaves out the four layers in which FastAPI handles errors, since RequestContextMiddleware does that."""
        app: ASGIApp = AsyncExitStackMiddleware(self.router)
        for middleware, arguments, options in reversed(self.user_middleware):
            app = middleware(app, *arguments, **options)
        return app

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        _, schemas = models_json_schema(
            [(body, "validation") for body in self.bodies], ref_template="#/components/schemas/{model}"
        )
        document["components"]["schemas"].update(schemas["$defs"])
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}, {}]
        return document


def create_app(
    runtime: Callable[[], Runtime],
    store: Store,
    running: RunningResponses,
    running_batches: RunningBatches,
    admission: Admission,
    observer: Observer,
    cors_origins: Sequence[str],
) -> FastAPI:
    """`runtime` gives the current snapshot. The other arguments last as long as the process."""
    dialects = runtime().dialects.values()
    app = _App(
        title="Harmony Gateway",
        version=version("harmony-gateway"),
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.bodies = [
        *(dialect.request_type for dialect in dialects),
        AnyRequest,
        *conversations.BODIES,
        *tokenizer.BODIES,
        *batches.BODIES,
    ]
    # Routes are tried in order, and these get nearly all requests.
    app.router.routes[:0] = generation.routes(dialects)
    app.include_router(responses.routes(store.responses, running, admission, observer, runtime))
    app.include_router(conversations.routes(store))
    app.include_router(files.routes(store.files))
    app.include_router(batches.routes(store.batches, running_batches))
    app.include_router(inspector.routes(store.captures))
    app.include_router(tokenizer.routes())
    app.include_router(models.routes())
    app.include_router(probes.routes(admission, observer.metrics))
    app.add_middleware(RequestContextMiddleware, runtime, admission, observer)
    if cors_origins:
        # Outermost, since a browser sends no key when it asks for leave.
        anything = ["*"]
        app.add_middleware(CORSMiddleware, cors_origins, anything, anything, expose_headers=anything)
    return app
