"""The FastAPI application."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request

from gateway.api.body import RequestModel
from gateway.api.inspector.dialects import AnyRequest
from gateway.core.errors import InvalidRequest, UnknownUrl
from gateway.http.middleware import RequestContextMiddleware
from gateway.http.routes import conversations, generation, inspector, models, probes, responses, tokenizer
from gateway.http.runtime import Runtime
from gateway.jobs.responses import RunningResponses
from gateway.limits.admission import Admission
from gateway.store.store import Store
from gateway.telemetry.observer import Observer


class _App(FastAPI):
    """Adds to the OpenAPI document what FastAPI can't see, since routes read their own bodies and keys."""

    bodies: Sequence[type[RequestModel]] = ()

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
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), _raise_as_own),
    )
    app.bodies = [*(dialect.request_type for dialect in dialects), AnyRequest, *conversations.BODIES, *tokenizer.BODIES]
    # Routes are tried in order, and these get nearly all requests.
    app.router.routes[:0] = generation.routes(dialects)
    app.include_router(responses.routes(store.responses, running, admission, observer, runtime))
    app.include_router(conversations.routes(store))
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


async def _raise_as_own(request: Request, error: HTTPException | RequestValidationError) -> NoReturn:
    """Sends FastAPI's own refusals down the path of all other errors."""
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        raise InvalidRequest(f"Invalid value for '{problem['loc'][1]}': {problem['msg']}.", param=problem["loc"][1])
    message = f"{error.detail}: {request.method} {request.scope['path'][:200]}. The routes are listed at /docs."
    raise UnknownUrl(message, error.status_code, error.headers or {})
