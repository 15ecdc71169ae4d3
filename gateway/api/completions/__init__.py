"""The raw routes: Completions, whose prompts are not rendered as Harmony, and vLLM's routes for the tokenizer."""
