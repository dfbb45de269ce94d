"""Which experience trains, tunes, calibrates and judges."""
