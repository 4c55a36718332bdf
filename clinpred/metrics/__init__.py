"""Performance metrics of predictions, for each of the four targets."""
