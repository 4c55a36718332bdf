"""Checks of a model on its development data."""
