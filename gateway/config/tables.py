"""The named tables of the config file: models, keys and MCP servers."""

import hashlib
import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gateway.config.values import (
    Certificates,
    Count,
    DefaultEffort,
    Duration,
    EngineKind,
    EngineUrl,
    Key,
    Moment,
    Name,
    Several,
    SeveralTexts,
    WebUrl,
)
from gateway.core.caller import CaptureMode

McpName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class _EngineOptions(_Table):
    backend_key: Key | None = Field(None, repr=False)
    backend_ca: Certificates | None = None
    engine: EngineKind | None = None
    engine_version: str | None = None
    context_length: Count | None = None
    # The open replies at which the engine counts as overloaded.
    slots: Count | None = None


class EngineSettings(_EngineOptions):
    """Says where one engine is, and what to assume about it in place of detection."""

    url: EngineUrl


def _as_table(engine: Any) -> Any:
    return {"url": engine} if isinstance(engine, str) else engine


class ModelSettings(_EngineOptions):
    """A `[models.NAME]` table gives a model aliases and defaults. With `backend`, it also lists its engines."""

    backend: Annotated[Several[Annotated[EngineSettings, BeforeValidator(_as_table)]], Field(min_length=1)] = []
    # A `*` in one stands for any text.
    aliases: Several[Name] = []
    reasoning_effort: DefaultEffort | None = None

    @model_validator(mode="after")
    def _check_engine_options(self) -> Self:
        for name in () if self.backend else sorted(self.model_fields_set & set(_EngineOptions.model_fields)):
            raise ValueError(f"{name} is about the table's own engines, so it needs backend beside it")
        return self


def digest_of(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def _digest(text: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{64}", text) or text.lower() == digest_of(b""):
        raise ValueError("it must be the 64 hex digits of a key's SHA-256; `harmony-gateway key` prints them")
    return text.lower()


class KeySettings(_Table):
    """A `[keys.NAME]` table names a client's key, and says what it may use and how much."""

    key: SeveralTexts[Key] = []
    key_sha256: Several[Annotated[str, AfterValidator(_digest)]] = []
    # Whose stored data the key sees, in place of its name's.
    owner: Annotated[str, Field(pattern=r"^[ -~]*$")] | None = None
    # None allows all.
    models: Several[Name] | None = None
    mcp: Several[Name] | None = None
    metrics: bool = False
    # In a prompt of /v1/completions, markers are markers.
    deny_completions: bool = False
    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None
    concurrency: Count | None = None
    tokens_per_month: Count | None = None
    team: Name | None = None
    expires: Moment | None = None
    # None follows the general setting.
    capture: CaptureMode | None = None
    # Reads the metrics, and every key's captures.
    operator: bool = False

    @property
    def digests(self) -> list[str]:
        return [*self.key_sha256, *(digest_of(key.encode()) for key in self.key)]

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if not self.digests:
            raise ValueError("it needs key or key_sha256")
        return self


def _words(command: Any) -> Any:
    return shlex.split(command) if isinstance(command, str) else command


class McpSettings(_Table):
    """An `[mcp.NAME]` table says how to reach or start an MCP server, whose tools the gateway runs."""

    url: WebUrl | None = None
    headers: dict[Key, Annotated[str, Field(pattern=r"^[ -~]*$")]] = {}
    command: Annotated[list[str], BeforeValidator(_words)] = []
    env: dict[Name, str] = {}
    timeout_seconds: Duration = 60
    max_result_chars: Count = 32_000
    # For requests that don't say.
    require_approval: Literal["always", "never"] = "always"

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("it needs either url or command")
        if self.env if self.url else self.headers:
            raise ValueError("headers go with url, and env with command")
        return self
