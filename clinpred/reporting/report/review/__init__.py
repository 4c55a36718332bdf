"""The report of an O/E review, for a hospital committee."""
