"""What the gateway costs. See `python -m benchmarks --help`."""
