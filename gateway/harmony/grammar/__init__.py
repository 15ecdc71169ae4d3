"""Grammars that hold an engine to a well-formed turn: one description, one emitter for each format."""
