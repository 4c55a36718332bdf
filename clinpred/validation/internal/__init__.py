"""Bootstrap and cross-validation."""
