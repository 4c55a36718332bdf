"""Model families and outcome coding. No other package depends on which family it has."""
