"""Adds files and batches."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "files",
        Column("id", Text, primary_key=True),
        Column("owner", Text, nullable=False, index=True),
        Column("filename", Text, nullable=False),
        Column("purpose", Text, nullable=False),
        Column("size", BigInteger),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False, index=True),
    )
    op.create_table(
        "file_parts",
        Column("file_id", Text, primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "batches",
        Column("id", Text, primary_key=True),
        Column("owner", Text, nullable=False, index=True),
        Column("key", Text, nullable=False),
        Column("input_file_id", Text, nullable=False, index=True),
        Column("status", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
        Column("lease_token", Text),
        Column("lease_until", Double, index=True),
        Column("body", LargeBinary, nullable=False),
        Column("progress", LargeBinary, nullable=False),
    )
