"""Summaries, effects, diagnostics and statsmodels' results for a fitted model."""
