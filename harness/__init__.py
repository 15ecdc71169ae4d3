"""What the tests and the benchmarks share: scripted engines, tiny models, and the gateway as a process."""
