"""The JSON that this dialect reads and writes, as types."""
