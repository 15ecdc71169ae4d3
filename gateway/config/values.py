"""The types of the settings' values. Each accepts the forms in which people write it."""

import datetime
import re
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, FilePath
from pydantic_settings import NoDecode

T = TypeVar("T")


def _web_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.fragment:
        raise ValueError("it must be a URL such as http://127.0.0.1:8000")
    return url


def server_root(url: str) -> str:
    """People give a server's address with its `/v1` or without."""
    return url.rstrip("/").removesuffix("/v1")


def _engine_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.query or parts.username is not None:
        raise ValueError("it must hold no credentials or query; give the engine's key as backend_key")
    return server_root(url)


def _origin(origin: str) -> str:
    if origin == "*":
        return origin
    parts = urlsplit(origin.lower())
    if not (parts.scheme and parts.netloc) or parts.path.strip("/") or parts.query or "*" in origin:
        raise ValueError("it must be * or an origin such as https://chat.example.com")
    usual_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.removesuffix(usual_port)}"


def _certificates(file: Path) -> Path:
    try:
        ssl.create_default_context(cafile=file)
    except OSError as error:
        raise ValueError(f"it holds no PEM certificate ({error})") from None
    return file


def _store_location(value: Any) -> Any:
    """A path for SQLite, and a string for PostgreSQL."""
    if not isinstance(value, str):
        return value
    value = value.strip()
    if re.match(r"postgres(ql)?(\+psycopg)?://", value):
        # Raises if the port is no number.
        _ = urlsplit(value).port
        return value
    path = value.removeprefix("sqlite:///")
    if "://" in path or path in ("", ":memory:") or Path(path).expanduser().is_dir():
        raise ValueError("it must be the path of a SQLite file, or a postgresql:// URL")
    return Path(path).expanduser().absolute()


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _no_commas(value: Any) -> Any:
    if isinstance(value, str) and "," in value:
        raise ValueError('commas separate values only in a variable; repeat the flag, or write a list: ["a", "b"]')
    return value


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _no_number(value: Any) -> Any:
    """pydantic would take a number for seconds since 1970."""
    if not re.match(r"\s*\d{4}-\d\d-\d\d", str(value)):
        raise ValueError("it must be a date such as 2027-06-30, or a time such as 2027-06-30T18:00:00+02:00")
    return value.strip() if isinstance(value, str) else value


def _in_utc_by_default(moment: datetime.datetime) -> datetime.datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)


Name = Annotated[str, Field(min_length=1)]
Key = Annotated[str, Field(pattern=r"^[!-~]+$")]
Secret = Annotated[Key, Field(min_length=32)]
Number = Annotated[int, BeforeValidator(_no_boolean)]
Count = Annotated[Number, Field(ge=1)]
Seconds = Annotated[float, BeforeValidator(_no_boolean), Field(ge=0, le=1_000_000)]
Duration = Annotated[Seconds, Field(gt=0)]
Moment = Annotated[datetime.datetime, BeforeValidator(_no_number), AfterValidator(_in_utc_by_default)]
# A list, or one value alone. A comma may be part of a key or an argument; in a name or an address it is a mistake.
SeveralTexts = Annotated[list[T], NoDecode, BeforeValidator(_as_list)]
Several = Annotated[SeveralTexts[T], BeforeValidator(_no_commas)]
WebUrl = Annotated[str, AfterValidator(_web_url)]
EngineUrl = Annotated[WebUrl, BeforeValidator(_no_commas), AfterValidator(_engine_url)]
DefaultEffort = Literal["none", "low", "medium", "high"]
EngineKind = Literal["vllm", "sglang", "llamacpp"]
Origin = Annotated[str, BeforeValidator(_no_commas), AfterValidator(_origin)]
Certificates = Annotated[FilePath, AfterValidator(_certificates)]
StoreLocation = Annotated[Path | str | None, BeforeValidator(_store_location)]
