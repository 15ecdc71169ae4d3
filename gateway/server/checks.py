"""What a start checks beyond the settings' own rules. `check` and a reload do the same, so it changes nothing."""

import ssl

from gateway.config import NAME_AN_ENGINE, Settings
from gateway.core.errors import StartError
from gateway.engines.local import LocalServer
from gateway.telemetry.observer import traces_are_on


def check_can_start(settings: Settings) -> None:
    """Raises StartError. It asks neither the engines nor the store, since a gateway starts without them too."""
    if not (settings.backend or settings.models_with_engines or settings.model or settings.demo):
        raise StartError(NAME_AN_ENGINE)
    traces_are_on()
    if settings.model:
        LocalServer(settings)
    load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), settings)


def load_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    if settings.ssl_certfile:
        try:
            # Without a password OpenSSL would ask the terminal for one.
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password="")
        except OSError as error:
            raise StartError(
                f"ssl_certfile and ssl_keyfile must hold a PEM certificate and its key, with no password ({error})"
            ) from None
