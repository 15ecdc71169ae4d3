"""The Responses dialect, with its conversations."""
