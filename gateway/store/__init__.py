"""Keeps responses, conversations and encrypted reasoning in SQLite or PostgreSQL."""
