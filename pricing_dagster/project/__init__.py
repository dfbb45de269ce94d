"""A project folder: its settings, its first draft, and the demo book."""
