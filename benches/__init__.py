"""Benchmarks of icesql beside other engines. docs/benchmarks.md gives the method."""
