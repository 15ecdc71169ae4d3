"""The dialects that the gateway speaks. Each gets a route at its path, and a place in the inspector."""

from gateway.api.chat.dialect import ChatDialect
from gateway.api.completions.dialect import CompletionsDialect
from gateway.api.dialect import AnyDialect
from gateway.api.messages.dialect import MessagesDialect
from gateway.api.responses.dialect import ResponsesDialect
from gateway.config import Settings
from gateway.jobs.responses import RunningResponses
from gateway.store.store import Store
from gateway.tools.servers import McpServer


def all_dialects(
    settings: Settings, store: Store, servers: dict[str, McpServer], running: RunningResponses
) -> dict[str, AnyDialect]:
    dialects: list[AnyDialect] = [
        ChatDialect(settings),
        ResponsesDialect(settings, store, servers, running),
        MessagesDialect(store.cipher),
        CompletionsDialect(),
    ]
    return {dialect.name: dialect for dialect in dialects}
