"""What a start checks beyond the settings' own rules. `check` and a reload do the same, so it changes nothing."""

from gateway.config import NAME_AN_ENGINE, Settings
from gateway.core.errors import StartError
from gateway.engines.local import LocalServer
from gateway.server.certificate import tls_context
from gateway.telemetry.observer import traces_are_on


def check_can_start(settings: Settings) -> None:
    """Raises StartError. It asks neither the engines nor the store, since a gateway starts without them too."""
    if not (settings.backend or settings.models_with_engines or settings.model or settings.demo):
        raise StartError(NAME_AN_ENGINE)
    traces_are_on()
    if settings.model:
        LocalServer(settings)
    tls_context(settings)
