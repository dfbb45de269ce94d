"""Simulated projects, reviewed in memory: the same steps as `pricing run`, with no Dagster and no store."""

from dataclasses import replace
from datetime import date
from pathlib import Path

import yaml

from pricing_dagster.engine.draft import Draft
from pricing_dagster.engine.order import STEPS
from pricing_dagster.project.demo import DemoBook, write_project
from pricing_dagster.project.folder import load_choices
from pricing_dagster.store.store import Store

VALUATION = date(2025, 12, 31)
NOT_FOR_GATES = (
    "trace_frontier",
    "measure_impact",
    "explain_models",
    "study_models",
    "work_out_scenarios",
    "draw_exhibits",
)


def edit_settings(folder: Path, changes: dict) -> None:
    """Change review.yaml. Keys are dotted, and None removes one."""
    path = folder / "review.yaml"
    settings = yaml.safe_load(path.read_text(encoding="utf-8"))
    for dotted, value in changes.items():
        *sections, key = dotted.split(".")
        place = settings
        for section in sections:
            place = place.setdefault(section, {})
        if value is None:
            place.pop(key, None)
        else:
            place[key] = value
    path.write_text(yaml.safe_dump(settings, allow_unicode=True, sort_keys=False), encoding="utf-8")


def make_project(folder: Path, book: DemoBook, changes: dict | None = None, **frames) -> Path:
    """The demo's project for this book, with its `policies` or `claims` replaced if they are given."""
    folder.mkdir(parents=True, exist_ok=True)
    write_project(folder, replace(book, **frames))
    edit_settings(folder, changes or {})
    return folder


def review_in_memory(folder: Path, until: str = "judge_gates", skip=NOT_FOR_GATES, quarter=None) -> Draft:
    draft = Draft(load_choices(folder), Store(str(folder / "store")), quarter, date.today())
    for step in STEPS:
        if step.name == until or step.name not in skip:
            draft.build(step)
            draft.settle_quarter()
        if step.name == until:
            break
    return draft
