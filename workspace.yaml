# Loads the project in $PRICING_PROJECT, or else makes and loads ./demo.
load_from:
  - python_module: pricing_dagster.definitions
