"""The shapes of OpenAI's Batch API: its requests, and the lines of its files."""
