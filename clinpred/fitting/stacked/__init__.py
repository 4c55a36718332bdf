"""Models with several linear predictors over one design."""
