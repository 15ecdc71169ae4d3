"""The first format."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "responses",
        Column("id", Text, primary_key=True),
        Column("owner", Text, nullable=False),
        Column("parent_id", Text),
        Column("conversation_id", Text, index=True),
        Column("conversation_length", BigInteger),
        Column("conversation_items", BigInteger),
        Column("status", Text, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Column("lease_until", Double),
        Column("expires_at", Double, nullable=False, index=True),
    )
    op.create_table(
        "conversations",
        Column("id", Text, primary_key=True),
        Column("owner", Text, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Column("length", BigInteger, nullable=False),
        Column("expires_at", Double, nullable=False, index=True),
    )
    op.create_table(
        "items",
        Column("holder_id", Text, primary_key=True),
        Column("position", BigInteger, primary_key=True),
        Column("id", Text, nullable=False),
        Column("is_output", Boolean, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("ix_items_id", "items", ["id", "is_output"])
    op.create_table(
        "events",
        Column("response_id", Text, primary_key=True),
        Column("first", Integer, primary_key=True),
        Column("last", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "sealed_reasoning",
        Column("lookup", LargeBinary, primary_key=True),
        Column("response_id", Text, index=True),
        Column("sealed", LargeBinary, nullable=False),
        Column("expires_at", Double, nullable=False, index=True),
    )
