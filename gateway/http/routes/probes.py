"""`/health`, `/ready`, `/ping`, `/version` and `/metrics`."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from gateway.core.errors import EngineUnavailable, Forbidden, ShuttingDown
from gateway.http.middleware import context_of, runtime_of
from gateway.limits.admission import Admission
from gateway.telemetry.metrics import CONTENT_TYPE, Metrics


def routes(admission: Admission, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.get("/health")
    async def health() -> dict[str, str]:
        """The gateway is alive."""
        return {"status": "ok"}

    @router.get("/ready")
    @router.get("/ping")
    @router.post("/ping")
    async def ready(request: Request) -> dict[str, str]:
        """Some engine answers, and the gateway is not shutting down; 503 if not."""
        if admission.refuses_requests:
            raise ShuttingDown()
        try:
            await runtime_of(request).catalog.check_ready()
        except EngineUnavailable:
            # Anyone may ask, and the cause names the engine's address.
            raise EngineUnavailable("No engine answers; the gateway's log says why.") from None
        return {"status": "ready"}

    @router.get("/version")
    async def version(request: Request) -> dict[str, str]:
        """The gateway's own."""
        return {"version": request.app.version}

    @router.get("/metrics")
    async def read_metrics(request: Request) -> Response:
        """In Prometheus's text format."""
        if not context_of(request).caller.reads_metrics:
            raise Forbidden("This key may not read the metrics. Use a named key that has metrics = true.")
        return Response(metrics.exposition(), media_type=CONTENT_TYPE)

    return router
