"""Simulations. Each module defines ``TRIALS``, a list of ``trial(rng, events) -> dict``.

A trial simulates one data set with about ``events`` events. Under a label that starts
``"interval: "`` it returns whether the default 95% interval covered the truth, and under one that
starts ``"alarm: "`` whether a 5% test fired under its null. NaN is not counted. A slow trial may
carry an attribute ``replicate_fraction`` below 1, to run that fraction of the replicates.
"""
