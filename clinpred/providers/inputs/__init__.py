"""Input tables: provider labels, periods, counts, and rows that are not providers."""
