"""Turns what the model writes into a response and its events."""
