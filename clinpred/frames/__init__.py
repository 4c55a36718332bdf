"""Validated columns, weights and row selection of an input table."""
