"""What the workloads send, and what the engine is told to say."""
