"""Using sealed reviews: reading, scoring, replaying, comparing and approving them."""
