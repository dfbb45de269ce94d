"""The Dagster shell: assets, checks, jobs and schedules around the steps of the graph."""

import os

os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "true")
