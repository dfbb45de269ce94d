"""What MLflow loads. A logged model names this package, so it must not move."""
