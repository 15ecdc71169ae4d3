"""The certificate with which the gateway serves HTTPS."""

import logging
import ssl

from gateway.config import Settings
from gateway.core.errors import StartError

log = logging.getLogger(__name__)


def tls_context(settings: Settings, context: ssl.SSLContext | None = None) -> ssl.SSLContext | None:
    """Loads the certificate into `context` or a new one. Without a certificate, it returns None."""
    if not settings.ssl_certfile:
        return None
    context = context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without a password OpenSSL would ask the terminal for one.
        context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password="")
    except OSError as error:
        raise StartError(
            f"ssl_certfile and ssl_keyfile must hold a PEM certificate and its key, with no password ({error})"
        ) from None
    return context


def renew_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    """Reads the files again, for new connections."""
    try:
        # A failure half way would leave the real context without a key.
        tls_context(settings)
        tls_context(settings, context)
    except StartError as error:
        log.error("The certificate stays as it is: %s", error)
