"""Reading a request: its body, within the limits, and whether its client is still there."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from starlette.requests import ClientDisconnect, Request

from gateway.api.body import Model, RequestModel, check_size, parse_without_stall

# Most streams have begun by then, and so never need a task to watch for a hang-up.
_UNWATCHED_SECONDS = 0.1


async def read_body(request: Request, model: type[Model], if_empty: bytes = b"") -> Model:
    return await parse_without_stall(await read_bytes(request) or if_empty, model)


async def read_bytes(request: Request) -> bytes:
    check_size(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        size += len(chunk)
        check_size(size)
        chunks.append(chunk)
    return b"".join(chunks)


@contextlib.contextmanager
def while_connected(request: Request) -> Iterator[None]:
    """Gives the block up, and so frees the engine, as soon as the client has gone. The body must have been read."""
    task = asyncio.current_task()
    assert task is not None

    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        await request.receive()
        task.cancel()

    timer = asyncio.get_running_loop().call_later(
        _UNWATCHED_SECONDS, lambda: watchers.append(asyncio.create_task(watch()))
    )
    try:
        yield
    except asyncio.CancelledError:
        if watchers and watchers[0].done() and not watchers[0].cancelled() and not task.uncancel():
            raise ClientDisconnect from None
        raise
    finally:
        (watchers[0] if watchers else timer).cancel()


def documented_body(model: type[RequestModel]) -> dict[str, Any]:
    """For a route that reads its own body. The app adds the schema that this refers to."""
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
