"""Benchmarks against other denoisers, measured in one run: `python -m benchmarks --help`."""
