"""Risk-adjusted CUSUM and VLAD charts, by provider."""
