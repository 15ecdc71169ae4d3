"""Puts the gateway together and runs it, in one process or several, until it is told to stop."""
