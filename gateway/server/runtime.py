"""Builds the snapshot that requests run on."""

from gateway.api.dialects import all_dialects
from gateway.api.pipeline import Pipeline
from gateway.config import Settings
from gateway.core.context import RequestContext
from gateway.http.authentication import Authenticator
from gateway.http.keys import Keys
from gateway.http.runtime import Runtime
from gateway.jobs.responses import RunningResponses
from gateway.limits.admission import Admission
from gateway.routing.catalog import Catalog, Model
from gateway.routing.fleet import Fleet
from gateway.store.store import Store
from gateway.tools.toolbox import Server
from gateway.turn.service import TurnService


def build_runtime(
    settings: Settings,
    keys: Keys,
    fleet: Fleet,
    servers: dict[str, Server],
    store: Store,
    admission: Admission,
    running: RunningResponses,
) -> Runtime:
    catalog = Catalog(fleet, settings)

    async def find_model(context: RequestContext, name: str | None) -> Model:
        pool = await catalog.resolve(context.caller, name)
        context.stats.model = pool.name
        return await catalog.ready_model(pool)

    pipeline = Pipeline(find_model, admission, TurnService(settings, store.reasoning, servers))
    return Runtime(Authenticator(settings, keys), catalog, pipeline, all_dialects(settings, store, servers, running))
