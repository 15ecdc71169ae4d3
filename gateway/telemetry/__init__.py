"""A log line, metrics and a trace for each finished request. None holds a prompt, an output or a key."""
