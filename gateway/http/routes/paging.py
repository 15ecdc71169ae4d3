"""The query parameters of a paged list."""

from typing import Annotated, Literal

from fastapi import Depends, Query

from gateway.store.items import PageRequest


async def _page(
    after: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 20, order: Literal["asc", "desc"] = "desc"
) -> PageRequest:
    return PageRequest(after, limit, order == "asc")


Page = Annotated[PageRequest, Depends(_page)]
