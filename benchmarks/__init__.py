"""Benchmarks, separate from the test suite. `python -m benchmarks` runs them all."""
