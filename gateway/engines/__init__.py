"""Ids in, batches of ids out: one adapter for each engine."""
