"""Imputation of missing predictors."""
