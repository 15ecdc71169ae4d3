"""What every forked gateway starts with."""

import alembic.command  # noqa: F401

import gateway.server.supervisor  # noqa: F401
from gateway.harmony import layouts, tokenizer

tokenizer.load()
layouts.layouts()
