"""The query parameters of a paged list, and its reply."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from fastapi import Depends, Query
from starlette.responses import Response

from gateway.api.responses.input.items import listing
from gateway.http.replies import json_response
from gateway.store.items import PageRequest


async def _page(
    after: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 20, order: Literal["asc", "desc"] = "desc"
) -> PageRequest:
    return PageRequest(after, limit, order == "asc")


Page = Annotated[PageRequest, Depends(_page)]


def list_response(entries: Sequence[msgspec.Struct], has_more: bool) -> Response:
    return json_response(listing(msgspec.to_builtins(entries), has_more))
