"""Adds the record of usage, and captures."""

from alembic import op
from sqlalchemy import BigInteger, Column, Date, Double, LargeBinary, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    counts = ("requests", "errors", "input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")
    op.create_table(
        "daily_usage",
        Column("day", Date, primary_key=True),
        *(Column(name, Text, primary_key=True) for name in ("key", "end_user", "model", "team")),
        *(Column(name, BigInteger, nullable=False) for name in counts),
    )
    op.create_table(
        "monthly_tokens",
        Column("month", Date, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("tokens", BigInteger, nullable=False),
    )
    op.create_table(
        "usage_writers",
        Column("id", Text, primary_key=True),
        Column("last_group", BigInteger, nullable=False),
        Column("written_at", Double, nullable=False),
    )
    op.create_table(
        "captures",
        Column("id", Text, primary_key=True),
        Column("request_id", Text, nullable=False, index=True),
        Column("reply_id", Text, index=True),
        Column("owner", Text, nullable=False),
        Column("key", Text, nullable=False),
        Column("ciphertext", LargeBinary, nullable=False),
        Column("expires_at", Double, nullable=False, index=True),
    )
