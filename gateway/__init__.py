"""Serves gpt-oss behind the OpenAI API."""
