"""Discrimination metrics."""
