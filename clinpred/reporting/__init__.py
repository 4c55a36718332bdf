"""Reports, the bedside calculator and the nomogram."""
