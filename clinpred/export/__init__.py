"""Model files, and the translation of an equation to JavaScript."""
