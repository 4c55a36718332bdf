"""Comparison of models on the same patients."""
