"""Validation by subgroup or centre."""
