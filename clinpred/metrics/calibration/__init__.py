"""Calibration metrics, curves and tests."""
