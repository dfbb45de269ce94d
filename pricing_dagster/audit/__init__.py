"""The append-only record of reviews and approvals."""
