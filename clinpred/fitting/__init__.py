"""Model fitting: from a specification and data to an equation."""
