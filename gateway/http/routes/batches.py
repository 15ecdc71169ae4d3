"""`/v1/batches`."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from gateway.api.batches.request import NewBatch
from gateway.http.middleware import context_of, owner_of
from gateway.http.replies import json_response
from gateway.http.requests import documented_body, read_body
from gateway.http.routes.paging import Page, list_response
from gateway.jobs.batches import RunningBatches
from gateway.store.batches import Batches

BODIES = (NewBatch,)


def routes(batches: Batches, running: RunningBatches) -> APIRouter:
    router = APIRouter(prefix="/v1/batches")

    @router.post("", openapi_extra=documented_body(NewBatch))
    async def create_batch(request: Request) -> Response:
        body, context = await read_body(request, NewBatch), context_of(request)
        batch, expiry = body.batch(), body.output_expires_after
        await batches.create(context.caller, batch, context.stats.end_user, expiry.seconds if expiry else None)
        running.search_now()
        return json_response(batch)

    @router.get("")
    async def list_batches(request: Request, page: Page) -> Response:
        return list_response(*await batches.page(owner_of(request), page))

    @router.get("/{batch_id}")
    async def retrieve_batch(request: Request, batch_id: str) -> Response:
        return json_response(await batches.get(owner_of(request), batch_id))

    @router.post("/{batch_id}/cancel")
    async def cancel_batch(request: Request, batch_id: str) -> Response:
        batch = await batches.cancel(owner_of(request), batch_id)
        running.search_now()
        return json_response(batch)

    return router
