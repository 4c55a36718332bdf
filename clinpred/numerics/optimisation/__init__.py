"""Batched Newton optimisation, penalties and root finding."""
