"""What `dagster dev` and `pricing ui` load: the project in $PRICING_PROJECT, or else the demo."""

import os
from datetime import date
from pathlib import Path

from pricing_dagster.orchestration.definitions import build_definitions
from pricing_dagster.project.demo import make_demo

if not (project := os.environ.get("PRICING_PROJECT")):
    make_demo(Path(project := "demo").resolve(), date.today())

defs = build_definitions(project)
