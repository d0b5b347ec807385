"""Benchmarks of icesql. docs/benchmarks.md gives the method."""
