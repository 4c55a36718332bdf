"""Validation of fixed predictions."""
