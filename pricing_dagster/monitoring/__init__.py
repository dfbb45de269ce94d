"""Watching the approved review against experience that it has not seen."""
