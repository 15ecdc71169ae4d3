"""The Harmony format: prompts in, messages out. Synchronous, and no I/O beyond reading the vocabulary."""
