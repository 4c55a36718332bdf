"""Batched estimation, penalisation and selection."""
