"""One model for flags, environment variables and the TOML file, which count in that order."""

import datetime
import difflib
import ipaddress
import os
import re
import ssl
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, ValidationError, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from gateway.errors import StartError

ENV_PREFIX = "HARMONY_GATEWAY_"


def _engine_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
        raise ValueError("it must be a URL such as http://127.0.0.1:8000")
    if parts.username is not None:
        raise ValueError("it must hold no credentials; give the engine's key as backend_key")
    return url.rstrip("/").removesuffix("/v1")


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


def _comma_separated(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


Key = Annotated[str, Field(pattern=r"^[!-~]+$")]
Secret = Annotated[Key, Field(min_length=32)]
Number = Annotated[int, BeforeValidator(_no_boolean)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, str_strip_whitespace=True, use_attribute_docstrings=True
    )

    backend: Annotated[str, AfterValidator(_engine_url)] | None = None
    """URL of a running vLLM, SGLang or llama.cpp server."""
    model: Annotated[str, Field(min_length=1)] | None = None
    """A GGUF file or Hugging Face repository to run on a local llama-server."""
    demo: bool = False
    """Run the scripted demo engine."""

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """Address to listen on. Any but loopback needs a key."""
    port: Annotated[Number, Field(ge=0, le=65535)] = 8800
    """Port to listen on."""
    api_key: Annotated[list[Key], NoDecode, BeforeValidator(_comma_separated)] = Field([], repr=False)
    """A key that clients must send. Repeatable."""
    allow_no_key: bool = False
    """Listen beyond loopback without a key."""

    backend_key: Key | None = Field(None, repr=False)
    """The engine's own API key."""
    backend_ca: Annotated[FilePath, AfterValidator(_certificates)] | None = None
    """PEM file of the authority that signed the engine's TLS certificate."""
    engine: Literal["vllm", "sglang", "llamacpp"] | None = None
    """Kind of engine, in place of detection."""
    engine_version: str | None = None
    """The engine's version, in place of the one it reports. It decides the form of grammars."""
    model_name: Annotated[str, Field(min_length=1)] | None = None
    """Name to serve the model under, in place of the engine's."""
    context_length: Annotated[Number, Field(ge=1)] | None = None
    """Context length in tokens, if the engine reports none or you want less."""
    stream_interval: Annotated[Number, Field(ge=1, le=64)] = 1
    """Tokens per frame to ask of vLLM and SGLang. More saves CPU and makes streams coarser."""

    llama_server: str = "llama-server"
    """The program that runs a local model."""
    llama_arg: Annotated[list[str], NoDecode, BeforeValidator(_comma_separated)] = []
    """An extra argument for llama-server. Repeatable."""

    store: Annotated[Path | str | None, BeforeValidator(_store_location)] = Field(None, repr=False)
    """A SQLite file or a postgresql:// URL. By default a file in the user's data folder."""
    retention_days: Annotated[float, BeforeValidator(_no_boolean), Field(gt=0, le=1_000_000)] = 30
    """How long responses and conversations are kept."""
    secret: Secret | None = Field(None, repr=False)
    """The server secret, 32 characters or more. Needed with PostgreSQL; with SQLite a file holds one."""
    old_secret: Annotated[list[Secret], NoDecode, BeforeValidator(_comma_separated)] = Field([], repr=False)
    """An earlier secret, whose encrypted items should still open. Repeatable."""

    date: datetime.date | None = None
    """Date to show the model, in place of today's."""
    reasoning_effort: Literal["none", "low", "medium", "high"] = "medium"
    """Effort for requests that name none."""
    reasoning_budget: Annotated[Number, Field(ge=0)] | None = None
    """Reasoning tokens after which the model must act or answer, for requests that name no budget."""
    reasoning_field: Literal["reasoning", "reasoning_content"] = "reasoning"
    """Field of a Chat reply that holds the reasoning."""
    reasoning_events: Literal["openai", "open-responses"] = "openai"
    """Whose names the reasoning events of a Responses stream have."""
    call_header: Literal["plain", "constrain", "recipient-first"] = "plain"
    """Form of the header of earlier tool calls in the prompt."""
    tool_grammar: Literal["off", "frame", "schema"] = "frame"
    """How far a grammar holds calls to tools that are not strict."""

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        sources = [name for name in ("backend", "model", "demo") if getattr(self, name)]
        if len(sources) != 1:
            got = f" (got {' and '.join(sources)})" if sources else ""
            raise ValueError(f"give exactly one of --backend URL, --model FILE_OR_REPO and --demo{got}")
        if not (self.on_loopback or self.api_key or self.allow_no_key):
            raise ValueError(f"host {self.host} is open to the network, so give --api-key KEY, or --allow-no-key")
        if isinstance(self.store, str) and not self.secret:
            raise ValueError("with PostgreSQL, give every replica the same secret (HARMONY_GATEWAY_SECRET)")
        if self.demo:
            for name in {"engine", "engine_version", "tool_grammar"} & self.model_fields_set:
                raise ValueError(f"{name} does not apply to the demo engine")
            # The demo engine learns the tools' parameters from the grammar.
            self.tool_grammar = "schema"
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def load_settings(flags: dict[str, Any], file: Path | None = None) -> Settings:
    variables = [name for name in os.environ if name.upper().startswith(ENV_PREFIX)]
    known = [ENV_PREFIX + name.upper() for name in (*Settings.model_fields, "config")]
    _refuse_unknown((name.upper() for name in variables), known, "environment variable")
    from_file = _read(file) if file else {}
    from_environment = EnvSettingsSource(Settings)()
    try:
        return Settings(**{**from_file, **from_environment, **flags})
    except ValidationError as error:
        # pydantic's own text would show the value, which may be a key.
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise StartError(reason) from None
        name = str(problem["loc"][0])
        if problem["type"] == "string_pattern_mismatch":
            reason = "it must be ASCII characters, with no spaces"
        place = f"{name} in {file}"
        if name in flags:
            place = "--" + name.replace("_", "-")
        elif name in from_environment:
            place = ENV_PREFIX + name.upper()
        raise StartError(f"bad value for {place}: {reason}") from None


def _read(file: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise StartError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise StartError(f"can't read {file}: {error}") from None
    _refuse_unknown(values, list(Settings.model_fields), f"key in {file}:")
    return values


def _refuse_unknown(names: Iterable[str], known: list[str], kind: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1) or difflib.get_close_matches(name.lower(), known, 1)
            raise StartError(f"unknown {kind} {name}" + (f" (did you mean {close[0]}?)" if close else ""))
