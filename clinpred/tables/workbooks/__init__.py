"""Workbooks: calamine reads the values, and one scanner per format finds what it omits."""
