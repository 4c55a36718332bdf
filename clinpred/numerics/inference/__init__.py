"""Confidence intervals, meta-analysis and random intercepts."""
