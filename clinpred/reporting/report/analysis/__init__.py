"""The validations on which a report rests, computed before any text is written."""
