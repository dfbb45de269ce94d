"""A first `review.yaml`, proposed from a team's own files."""
