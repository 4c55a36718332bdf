"""Small-count suppression and rounding of tables for publication."""
