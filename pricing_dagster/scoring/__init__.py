"""Pricing new risks with a review's models."""
