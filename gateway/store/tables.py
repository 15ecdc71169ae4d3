"""The stored format. A change here needs a migration. Times are seconds since the epoch; bodies are JSON."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Date,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

# The revision of the last migration.
FORMAT = "0004"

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
    Column("changed_at", Double, nullable=False, index=True),
)

# Each distinct item of each owner, with null for its id. A row lasts as long as some list holds it.
item_bodies = Table(
    "item_bodies",
    metadata,
    # Of the owner and the body.
    Column("digest", LargeBinary, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

list_items = Table(
    "list_items",
    metadata,
    # A response or a conversation.
    Column("holder_id", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("id", Text, nullable=False),
    Column("is_output", Boolean, nullable=False),
    Column("digest", LargeBinary, ForeignKey(item_bodies.c.digest), nullable=False, index=True),
    Index("ix_list_items_id", "id", "is_output"),
)

# The stream of a background response, in runs of events. Runs overlap where a write was repeated.
event_runs = Table(
    "event_runs",
    metadata,
    Column("response_id", Text, primary_key=True),
    Column("last", Integer, primary_key=True),
    Column("first", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

# The reasoning before a call, or the result of a hosted one. Replicas of 0.2.0 use it under these SQL names too.
call_records = Table(
    "sealed_reasoning",
    metadata,
    Column("lookup", LargeBinary, primary_key=True),
    # Only for a stored response.
    Column("response_id", Text, index=True),
    Column("sealed", LargeBinary, key="ciphertext", nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
    # Only for a result whose item is stored. It then lasts as long as some list holds that item.
    Column("item_id", Text, index=True),
)

USAGE_COUNTS = ("requests", "errors", "input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")

# Days are UTC's. A text is empty where the request had no such thing.
daily_usage = Table(
    "daily_usage",
    metadata,
    Column("day", Date, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("end_user", Text, key="user", primary_key=True),
    Column("model", Text, primary_key=True),
    Column("team", Text, primary_key=True),
    *(Column(name, BigInteger, nullable=False) for name in USAGE_COUNTS),
)

# Input and output together, so that checking a budget reads one row. A month is given by its first day.
monthly_tokens = Table(
    "monthly_tokens",
    metadata,
    Column("month", Date, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
)

# The last group of usage that each worker has written, so that a group which is sent again is not counted again.
usage_writers = Table(
    "usage_writers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("last_group", BigInteger, nullable=False),
    Column("written_at", Double, nullable=False),
)

captures = Table(
    "captures",
    metadata,
    Column("id", Text, primary_key=True),
    Column("request_id", Text, nullable=False, index=True),
    Column("reply_id", Text, index=True),
    Column("owner", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("ciphertext", LargeBinary, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

files = Table(
    "files",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False, index=True),
    Column("filename", Text, nullable=False),
    Column("purpose", Text, nullable=False),
    # Null until the upload is whole.
    Column("size", BigInteger),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

# Positions may have gaps. The results of a batch have parts before they have a row in `files`.
file_parts = Table(
    "file_parts",
    metadata,
    Column("file_id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

batches = Table(
    "batches",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False, index=True),
    Column("key", Text, nullable=False),
    Column("input_file_id", Text, nullable=False, index=True),
    Column("status", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    # When its time to run is up and, once it has ended, when it is purged.
    Column("expires_at", Double, nullable=False),
    Column("lease_token", Text),
    # Null once it has ended.
    Column("lease_until", Double, index=True),
    Column("body", LargeBinary, nullable=False),
    Column("progress", LargeBinary, nullable=False),
)
