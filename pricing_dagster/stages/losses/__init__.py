"""Claims capped, developed and trended to the level at which the new rates will apply."""
