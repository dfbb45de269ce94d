"""The gates that a review must pass before its prices are released."""
