"""The small commands, which print something and end."""
