"""The stored format. A change here needs a migration. Times are seconds since the epoch; bodies are JSON."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

responses = Table(
    "responses",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    # A response holds only its own items. Its context is its parent's, or the start of a conversation.
    Column("parent_id", Text),
    Column("conversation_id", Text, index=True),
    Column("conversation_length", BigInteger),
    Column("conversation_items", BigInteger),
    Column("status", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    # While it runs, its process keeps moving this forward.
    Column("lease_until", Double),
    Column("expires_at", Double, nullable=False, index=True),
)

conversations = Table(
    "conversations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    # Counts deleted items too, so that no position is used twice.
    Column("length", BigInteger, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

items = Table(
    "items",
    metadata,
    # A response or a conversation.
    Column("holder_id", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("id", Text, nullable=False),
    Column("is_output", Boolean, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("ix_items_id", "id", "is_output"),
)

# The stream of a background response, in runs of events.
events = Table(
    "events",
    metadata,
    Column("response_id", Text, primary_key=True),
    Column("first", Integer, primary_key=True),
    Column("last", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

sealed_reasoning = Table(
    "sealed_reasoning",
    metadata,
    Column("lookup", LargeBinary, primary_key=True),
    # Only for a stored response.
    Column("response_id", Text, index=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)
