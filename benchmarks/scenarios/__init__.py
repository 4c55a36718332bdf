"""Simulated scenarios of a fixed size, for ``benchmarks.simulation``. Each lists ``SCENARIOS``."""
