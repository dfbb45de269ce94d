"""From projected losses to a rate change, and tables that a rating engine can load."""
