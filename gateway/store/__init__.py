"""Responses, conversations and sealed reasoning, in SQLite or PostgreSQL."""
