"""The stages of a review. Each has its settings, tables, methods and steps, and what those show."""

# A stage imports only those before it.
STAGES = ("ingest", "folds", "features", "losses", "models", "intervals", "rates", "governance", "reports")
