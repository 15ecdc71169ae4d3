"""The FastAPI application."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api import models, probes
from gateway.api.body import add_schemas
from gateway.api.chat import route as chat
from gateway.api.chat.request import ChatRequest
from gateway.api.errors import ErrorResponse
from gateway.api.guard import Guard
from gateway.api.inspector import routes as inspector
from gateway.api.inspector.prompts import AnyRequest
from gateway.api.keys import Keys
from gateway.api.messages import errors as messages_errors
from gateway.api.messages import routes as messages
from gateway.api.messages.request import MessagesRequest
from gateway.api.reception import Reception
from gateway.api.responses import conversations
from gateway.api.responses import routes as responses
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.service import Service
from gateway.core.errors import GatewayError, InvalidRequest, Unexpected
from gateway.limits.admission import Admission
from gateway.routing.catalog import Catalog
from gateway.telemetry.observer import Observer


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        add_schemas(document, [ChatRequest, ResponsesRequest, MessagesRequest, AnyRequest, *conversations.BODIES])
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}, {}]
        return document


class _Shortcuts:
    """Calls the dialects' plain POST endpoints itself. FastAPI's way to them costs a seventh of a short request."""

    def __init__(self, app: ASGIApp, routers: Sequence[APIRouter]) -> None:
        self._app = app
        routes = [route for router in routers for route in router.routes if isinstance(route, APIRoute)]
        self._routes = {route.path: route for route in routes if route.methods == {"POST"} and "{" not in route.path}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and (route := self._routes.get(scope["path"])):
            scope["route"] = route
            response = await route.endpoint(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def create_app(service: Service, catalog: Catalog, keys: Keys, admission: Admission, observer: Observer) -> ASGIApp:
    settings, planner = service.settings, service.planner
    app = _App(
        title="Harmony Gateway",
        version=version("harmony-gateway"),
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers=dict.fromkeys((GatewayError, HTTPException, RequestValidationError, Exception), _on_error),
    )
    dialects = [
        chat.routes(planner, catalog),
        responses.routes(service, observer.record),
        messages.routes(planner, catalog, service.store.cipher),
    ]
    for router in dialects:
        app.include_router(router)
    app.include_router(conversations.routes(service.store))
    app.include_router(inspector.routes(service))
    app.include_router(models.routes(catalog))
    app.include_router(probes.routes(catalog, admission, observer.metrics))
    error_bodies = {messages.PATH: messages_errors.error_body}
    served: ASGIApp = Reception(_Shortcuts(app, dialects), Guard(settings, keys), observer.record, error_bodies)
    if settings.cors_origin:
        # Outermost, since a browser sends no key when it asks for leave.
        anything = ["*"]
        return CORSMiddleware(served, settings.cors_origin, anything, anything, expose_headers=anything)
    return served


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        error = InvalidRequest(f"Invalid value for '{problem['loc'][1]}': {problem['msg']}.", param=problem["loc"][1])
    if not isinstance(error, HTTPException):
        # An unexpected one is raised again afterwards, and logged by the reception.
        return ErrorResponse(error if isinstance(error, GatewayError) else Unexpected())
    refusal = GatewayError(
        f"{error.detail}: {request.method} {request.scope['path'][:200]}. The routes are listed at /docs."
    )
    refusal.status, refusal.code = error.status_code, "unknown_url"
    return ErrorResponse(refusal, error.headers)
