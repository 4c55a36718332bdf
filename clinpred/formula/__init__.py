"""Formula parsing, expression evaluation and design matrices."""
