"""The general settings, and the rules for combining them."""

import datetime
import ipaddress
from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import Field, FilePath, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from gateway.config.tables import EngineSettings, KeySettings, McpName, McpSettings, ModelSettings, digest_of
from gateway.config.values import (
    Certificates,
    Count,
    DefaultEffort,
    Duration,
    EngineKind,
    EngineUrl,
    Key,
    Name,
    Number,
    Origin,
    Seconds,
    Secret,
    Several,
    SeveralTexts,
    StoreLocation,
)
from gateway.core.caller import CaptureMode

ENV_PREFIX = "HARMONY_GATEWAY_"
NAME_AN_ENGINE = (
    "give exactly one of --backend URL, --model FILE_OR_REPO and --demo, or a [models.NAME] table with backend"
)


class Settings(BaseSettings):
    """Holds everything that an operator can set. A field's docstring is the help text of its flag."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, str_strip_whitespace=True, use_attribute_docstrings=True
    )

    backend: Several[EngineUrl] = []
    """URL of a running vLLM, SGLang or llama.cpp server. Repeatable."""
    model: Name | None = None
    """A GGUF file or Hugging Face repository to run on a local llama-server."""
    demo: bool = False
    """Run the scripted demo engine."""

    host: Name = "127.0.0.1"
    """Address to listen on. Any but loopback needs a key."""
    port: Annotated[Number, Field(ge=0, le=65535)] = 8800
    """Port to listen on."""
    api_key: SeveralTexts[Key] = Field([], repr=False)
    """A key that clients must send. Repeatable."""
    allow_no_key: bool = False
    """Listen beyond loopback without a key."""
    trust_keys: bool = False
    """The keys' holders trust each other, and may share prompt caches."""
    cors_origin: Several[Origin] = []
    """An origin whose web pages may call the gateway. Repeatable."""
    ssl_certfile: FilePath | None = None
    """PEM file of the certificate with which to serve HTTPS, followed by its chain."""
    ssl_keyfile: FilePath | None = None
    """PEM file of that certificate's private key, unless the first file holds it too."""

    backend_key: Key | None = Field(None, repr=False)
    """The engine's own API key."""
    backend_ca: Certificates | None = None
    """PEM file of the authority that signed the engine's TLS certificate."""
    engine: EngineKind | None = None
    """Kind of engine, in place of detection."""
    engine_version: str | None = None
    """The engine's version, in place of the one it reports. It decides the form of grammars."""
    model_name: Name | None = None
    """Name to serve the model under, in place of the engine's. It makes all backends one pool."""
    context_length: Count | None = None
    """Context length in tokens, if the engine reports none or you want less."""
    stream_interval: Annotated[Number, Field(ge=1, le=64)] | None = None
    """Tokens per frame to ask of vLLM and SGLang. By default it follows the load and the token rate."""
    stall_seconds: Duration = 30
    """How long an engine may be silent in the middle of a reply before another takes the reply over."""

    workers: Annotated[Number, Field(ge=1, le=256)] = 1
    """Processes that serve requests."""
    max_concurrency: Count = 2048
    """Replies that may be generated at once, by all workers together."""
    max_queue: Annotated[Number, Field(ge=0)] = 1024
    """Requests that may wait for their turn, each for up to 5 s."""
    drain_seconds: Seconds = 10
    """How long open replies get after SIGTERM."""
    quiet: bool = False
    """Write no log line for each request."""
    user_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """A request header that names the end user, such as X-OpenWebUI-User-Email."""
    capture: CaptureMode = "off"
    """Which requests' prompts and raw outputs are kept, encrypted, for the inspector."""
    capture_minutes: Duration = 60
    """How long a capture is kept."""

    llama_server: str = "llama-server"
    """The program that runs a local model."""
    llama_arg: SeveralTexts[str] = []
    """An extra argument for llama-server. Repeatable."""

    store: StoreLocation = Field(None, repr=False)
    """A SQLite file or a postgresql:// URL. By default a file in the user's data folder."""
    retention_days: Duration = 30
    """How long responses are kept."""
    conversation_retention_days: Duration | None = None
    """How long a conversation is kept after its last change. By default, until it is deleted."""
    secret: Secret | None = Field(None, repr=False)
    """The server secret, 32 characters or more. Needed with PostgreSQL; with SQLite a file holds one."""
    old_secret: SeveralTexts[Secret] = Field([], repr=False)
    """An earlier secret, whose encrypted items should still open. Repeatable."""

    date: datetime.date | None = None
    """Date to show the model, in place of today's."""
    warm_prompts: bool = True
    """After a turn, have the engine read the conversation's next prompt ahead, if it has capacity to spare."""
    reasoning_effort: DefaultEffort = "medium"
    """Effort for requests that name none."""
    reasoning_budget: Annotated[Number, Field(ge=0)] | None = None
    """Reasoning tokens after which the model must act or answer, for requests that name no budget."""
    restore_reasoning: bool = True
    """Store the reasoning before each call, encrypted, and put it back for clients that drop it."""
    stop_reasoning_loops: bool = True
    """End reasoning that repeats itself exactly, for requests that do not say."""
    reasoning_field: Literal["reasoning", "reasoning_content"] = "reasoning"
    """Field of a Chat reply that holds the reasoning."""
    reasoning_events: Literal["openai", "open-responses"] = "openai"
    """Whose names the reasoning events of a Responses stream have."""
    call_header: Literal["plain", "constrain", "recipient-first", "as-written"] = "plain"
    """Form of the header of earlier tool calls in the prompt."""
    tool_grammar: Literal["off", "envelope", "frame", "schema"] = "envelope"
    """How far a grammar holds calls to tools that are not strict. frame is another name for envelope."""

    max_tool_calls: Annotated[Number, Field(ge=0)] = 32
    """Calls to tools that the gateway runs, at most, for one response."""

    models: dict[Name, ModelSettings] = {}
    keys: dict[Name, KeySettings] = Field({}, repr=False)
    mcp: dict[McpName, McpSettings] = Field({}, repr=False)

    @property
    def has_keys(self) -> bool:
        return bool(self.api_key or self.keys)

    @property
    def models_with_engines(self) -> dict[str, ModelSettings]:
        return {name: model for name, model in self.models.items() if model.backend}

    def engine_at(self, url: str, *overrides: ModelSettings | EngineSettings) -> EngineSettings:
        """What an engine's own entry leaves out comes from its model's table, or else from the general settings."""
        values = {name: value for source in (self, *overrides) for name, value in source if value is not None}
        own = {name: values[name] for name in EngineSettings.model_fields if name in values}
        return EngineSettings.model_validate(own | {"url": url})

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        sources = [name for name in ("backend", "model", "demo") if getattr(self, name)]
        # Compose and Kubernetes always set `backend`, so tables may bring more engines beside it.
        sources += ["models"] * bool(self.models_with_engines and not self.backend)
        if len(sources) > 1:
            raise ValueError(f"{NAME_AN_ENGINE} (got {' and '.join(sources)})")
        if not (self.on_loopback or self.has_keys or self.allow_no_key):
            raise ValueError(f"host {self.host} is open to the network, so give --api-key KEY, or --allow-no-key")
        if isinstance(self.store, str) and not self.secret:
            raise ValueError("with PostgreSQL, give every replica the same secret (HARMONY_GATEWAY_SECRET)")
        if "*" in self.cors_origin and not self.has_keys:
            raise ValueError("cors_origin * lets every web page in, so give --api-key KEY, or name the origins")
        if self.ssl_keyfile and not self.ssl_certfile:
            raise ValueError("ssl_keyfile needs ssl_certfile")
        if self.model_name and self.models_with_engines and not self.backend:
            raise ValueError("model_name does not apply to [models.NAME] tables, which have their names")
        if self.demo:
            for name in {"engine", "engine_version", "tool_grammar"} & self.model_fields_set:
                raise ValueError(f"{name} does not apply to the demo engine")
            # The demo engine learns the tools' parameters from the grammar.
            self.tool_grammar = "schema"
        return self

    @field_validator("user_header")
    @classmethod
    def _check_user_header(cls, name: str | None) -> str | None:
        if name and name.lower() in ("authorization", "proxy-authorization", "x-api-key", "cookie"):
            raise ValueError("that header holds a secret, and end users are written to the log")
        return name

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        names = [each for name, model in self.models.items() for each in (name, *model.aliases)]
        for name in _repeated(names):
            raise ValueError(f"two models are named {name}")
        if self.model_name in self.models_with_engines:
            raise ValueError(f"two models are named {self.model_name}")
        digests = [digest for key in self.keys.values() for digest in set(key.digests)]
        if _repeated([*digests, *{digest_of(key.encode()) for key in self.api_key}]):
            raise ValueError("one key is given under two names, or both as api_key and under a name")
        for name, key in self.keys.items():
            unknown = [model for model in key.models or () if short_name(model) not in map(short_name, names)]
            # Beside `backend`, the engines may list more models than the tables do.
            for model in unknown if self.models_with_engines and not self.backend else ():
                raise ValueError(f"keys.{name}.models names {model}, but the models are {', '.join(names)}")
            for server in set(key.mcp or ()) - set(self.mcp):
                raise ValueError(f"keys.{name}.mcp names {server}, but there is no table [mcp.{server}]")
        return self


# Only the file can hold these.
TABLES = ("models", "keys", "mcp")
FLAGS = tuple(name for name in Settings.model_fields if name not in TABLES)


def _repeated(values: list[str]) -> list[str]:
    return [value for value, count in Counter(values).items() if count > 1]


def short_name(model: str) -> str:
    """`gpt-oss-20b` means `openai/gpt-oss-20b`."""
    return model.rpartition("/")[2]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
