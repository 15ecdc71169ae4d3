"""Turns a request and its items into a conversation."""
