"""`/v1/conversations`."""

import time

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from gateway.api.body import RequestModel
from gateway.api.responses.input.items import listing, resolved, storable
from gateway.api.responses.shapes.items import Items
from gateway.api.responses.shapes.request import Metadata
from gateway.core.object_ids import new_id
from gateway.http.middleware import owner_of
from gateway.http.replies import json_response
from gateway.http.requests import documented_body, read_body
from gateway.http.routes.paging import Page
from gateway.store.store import Store


class NewConversation(RequestModel):
    """Is the body of a request that creates a conversation."""

    items: Items | None = None
    metadata: Metadata | None = None


class ConversationUpdate(RequestModel):
    """Is the body of a request that replaces a conversation's metadata."""

    metadata: Metadata | None


class NewItems(RequestModel):
    """Is the body of a request that adds items to a conversation."""

    items: Items


BODIES = (NewConversation, ConversationUpdate, NewItems)


def routes(store: Store) -> APIRouter:
    router = APIRouter(prefix="/v1/conversations")
    conversations = store.conversations

    @router.post("", openapi_extra=documented_body(NewConversation))
    async def create_conversation(request: Request) -> Response:
        body, owner = await read_body(request, NewConversation, if_empty=b"{}"), owner_of(request)
        created = {
            "id": new_id("conv"),
            "object": "conversation",
            "created_at": int(time.time()),
            "metadata": body.metadata or {},
        }
        await conversations.create(
            owner, created, storable(await resolved(body.items or [], store, owner, is_history=False))
        )
        return json_response(created)

    @router.get("/{conversation_id}")
    async def retrieve_conversation(request: Request, conversation_id: str) -> Response:
        return json_response(await conversations.get(owner_of(request), conversation_id))

    @router.post("/{conversation_id}", openapi_extra=documented_body(ConversationUpdate))
    async def update_conversation(request: Request, conversation_id: str) -> Response:
        changes = {"metadata": (await read_body(request, ConversationUpdate)).metadata or {}}
        return json_response(await conversations.update(owner_of(request), conversation_id, changes))

    @router.delete("/{conversation_id}")
    async def delete_conversation(request: Request, conversation_id: str) -> Response:
        await conversations.delete(owner_of(request), conversation_id)
        return json_response({"id": conversation_id, "object": "conversation.deleted", "deleted": True})

    @router.post("/{conversation_id}/items", openapi_extra=documented_body(NewItems))
    async def add_items(request: Request, conversation_id: str) -> Response:
        owner = owner_of(request)
        items = storable(await resolved((await read_body(request, NewItems)).items, store, owner, is_history=False))
        return json_response(listing(await conversations.add_items(owner, conversation_id, items)))

    @router.get("/{conversation_id}/items")
    async def list_items(request: Request, conversation_id: str, page: Page) -> Response:
        return json_response(listing(*await conversations.page(owner_of(request), conversation_id, page)))

    @router.get("/{conversation_id}/items/{item_id}")
    async def retrieve_item(request: Request, conversation_id: str, item_id: str) -> Response:
        return json_response(await conversations.get_item(owner_of(request), conversation_id, item_id))

    @router.delete("/{conversation_id}/items/{item_id}")
    async def delete_item(request: Request, conversation_id: str, item_id: str) -> Response:
        return json_response(await conversations.delete_item(owner_of(request), conversation_id, item_id))

    return router
