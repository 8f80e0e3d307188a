"""Benchmarks. Run them as modules from the repository root."""
