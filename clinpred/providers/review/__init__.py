"""The review of observed against expected events, by provider."""
