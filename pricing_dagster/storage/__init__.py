"""Delta tables and MLflow."""
