import datetime

import pytest
from pydantic import ValidationError

from gateway.config import Settings
from gateway.config.tables import KeySettings
from gateway.core.errors import Unauthorized
from gateway.http.authentication import Authenticator
from gateway.http.keys import Keys
from gateway.store.encryption import Cipher

MIDNIGHT = datetime.datetime(2030, 6, 30, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    "expires", [MIDNIGHT.date(), MIDNIGHT.replace(tzinfo=None), " 2030-06-30 ", "2030-06-30T02:00:00+02:00"]
)
def test_a_key_works_until_it_expires(expires, monkeypatch):
    settings = Settings(keys={"alice": {"key": "secret", "expires": expires}})
    authenticator, headers = Authenticator(settings, Keys(settings, Cipher(["x"]))), {b"x-api-key": b"secret"}
    monkeypatch.setattr("time.time", lambda: MIDNIGHT.timestamp() - 1)
    assert authenticator.caller("/v1/models", headers).name == "alice"
    monkeypatch.setattr("time.time", MIDNIGHT.timestamp)
    with pytest.raises(Unauthorized, match="expired"):
        authenticator.caller("/v1/models", headers)


@pytest.mark.parametrize("expires", [30, "30", True, "30.06.2030", "2030-06-31"])
def test_an_expiry_must_be_a_date(expires):
    with pytest.raises(ValidationError, match="date"):
        KeySettings(key="secret", expires=expires)
