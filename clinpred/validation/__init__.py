"""External and internal validation, subgroups and model comparison."""
