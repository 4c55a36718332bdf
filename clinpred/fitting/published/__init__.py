"""Equations from published coefficients."""
