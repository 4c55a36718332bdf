"""Measurements of speed (``benchmarks.speed``) and of coverage (``benchmarks.coverage``)."""
