"""Benchmarks of shoal beside its peers; scripts/bench runs them."""
