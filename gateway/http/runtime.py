"""All that follows from the settings, as one snapshot."""

from msgspec import Struct

from gateway.api.dialect import AnyDialect
from gateway.api.pipeline import Pipeline
from gateway.http.authentication import Authenticator
from gateway.routing.catalog import Catalog


class Runtime(Struct, frozen=True):
    """Holds the keys, models and dialects. A request takes the current one once, so it can be swapped at any time."""

    authenticator: Authenticator
    catalog: Catalog
    pipeline: Pipeline
    dialects: dict[str, AnyDialect]
