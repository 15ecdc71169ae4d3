"""`/health`, `/ready` and `/metrics`."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from gateway.api.reception import visit_of
from gateway.core.errors import EngineUnavailable, Forbidden, ShuttingDown
from gateway.limits.admission import Admission
from gateway.routing.catalog import Catalog
from gateway.telemetry.metrics import CONTENT_TYPE, Metrics


def routes(catalog: Catalog, admission: Admission, metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.get("/health")
    async def health() -> dict[str, str]:
        """The gateway is alive."""
        return {"status": "ok"}

    @router.get("/ready")
    async def ready() -> dict[str, str]:
        """Some engine answers, and the gateway is not shutting down; 503 if not."""
        if admission.is_draining:
            raise ShuttingDown()
        try:
            await catalog.check_ready()
        except EngineUnavailable:
            # Anyone may ask, and the cause names the engine's address.
            raise EngineUnavailable("No engine answers; the gateway's log says why.") from None
        return {"status": "ready"}

    @router.get("/metrics")
    async def read_metrics(request: Request) -> Response:
        """In Prometheus's text format."""
        if not visit_of(request).caller.reads_metrics:
            raise Forbidden("This key may not read the metrics. Give it metrics = true.")
        return Response(metrics.exposition(), media_type=CONTENT_TYPE)

    return router
