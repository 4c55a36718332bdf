"""Distributions and tests of event counts."""
