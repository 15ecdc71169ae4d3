"""Runs one turn: render, generate, parse, continue, check."""
