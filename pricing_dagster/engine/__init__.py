"""The asset graph as plain Python: what each step reads and makes, and what can be reused."""
