"""Has an engine read a conversation's next prompt while the user reads the answer, or the tool runs."""
