"""Metrics of overall accuracy."""
