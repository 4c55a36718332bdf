"""Comparison of providers: O/E reviews, standardised rates and CUSUM monitoring."""
