"""`harmony-gateway render`: the prompt for a request, with no engine, or as a running gateway makes it."""

import tempfile
from pathlib import Path
from typing import Any

import httpx
import msgspec

from gateway.api.inspector.prompts import Dialect, rendered
from gateway.api.responses.service import Service
from gateway.config import Settings
from gateway.config.values import server_root
from gateway.core.counters import SharedCounters
from gateway.core.errors import GatewayError, StartError
from gateway.core.visit import Visit
from gateway.limits.admission import Admission
from gateway.routing.catalog import Model
from gateway.routing.pool import Pool, Quarantine
from gateway.store.store import Store
from gateway.tools.toolbox import close_all
from gateway.turn.plan import Planner

_GPT_OSS_CONTEXT = 131072


class _AnyModel:
    def __init__(self, context_length: int) -> None:
        self._context_length = context_length

    async def find(self, visit: Visit, asked: str | None) -> Model:
        visit.model = asked
        return Model(asked or "", self._context_length, Pool("", []))


async def render_here(raw: bytes, dialect: Dialect | None, settings: Settings) -> Any:
    """Its store is empty, so what a request refers to by id needs a running gateway."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(settings.model_copy(update={"store": Path(folder, "store")}))
        planner = Planner(settings, Admission(settings, SharedCounters()), Quarantine())
        service = Service(settings, planner, _AnyModel(settings.context_length or _GPT_OSS_CONTEXT), store)
        try:
            return msgspec.to_builtins(await rendered(raw, dialect, service, Visit()))
        except GatewayError as error:
            advice = " Stored data is only known to a running gateway; give its --url." if error.status == 404 else ""
            raise StartError(error.message + advice) from None
        finally:
            store.database.close()
            await close_all(planner.servers)


def render_at(url: str, key: str | None, raw: bytes, dialect: Dialect | None) -> Any:
    try:
        reply = httpx.post(
            server_root(url) + "/v1/harmony/render",
            params={"dialect": dialect} if dialect else None,
            headers={"authorization": f"Bearer {key}"} if key else None,
            content=raw,
            timeout=60,
        )
        if reply.is_error:
            raise StartError(reply.json()["error"]["message"])
        return reply.json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError) as error:
        raise StartError(f"no gateway answers at {url} ({error})") from None
