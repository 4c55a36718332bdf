"""Recalibration of an equation to a new population."""
