"""Batched log-likelihoods with their gradients and information matrices."""
