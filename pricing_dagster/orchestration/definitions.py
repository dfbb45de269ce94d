"""A project as Dagster definitions."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import dagster as dg

from pricing_dagster.core.errors import SettingsError, StoreError, require_extra
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.order import STEPS
from pricing_dagster.orchestration.assets import step_assets
from pricing_dagster.orchestration.by_peril import NothingPassed
from pricing_dagster.orchestration.layout import Layout
from pricing_dagster.orchestration.notes import newest_notes
from pricing_dagster.orchestration.quarters import Quarters, covered_quarters
from pricing_dagster.orchestration.release import release_assets
from pricing_dagster.orchestration.session import Session, session_resource
from pricing_dagster.orchestration.tables import TablesManager
from pricing_dagster.project.deployment import load_deployment
from pricing_dagster.project.folder import Choices, load_choices
from pricing_dagster.project.places import open_store

JOB = "rate_review"


def layout_of(choices: Choices, quarters: Iterable[Quarter]) -> Layout:
    return Layout(choices, load_deployment(choices.folder), Quarters(quarters))


def _executor(layout: Layout) -> dg.ExecutorDefinition:
    """On one machine steps share a process, as starting one costs more than most of them do."""
    if not layout.deployment.has_workers:
        return dg.in_process_executor
    require_extra("dagster_celery", "broker_url_env")
    from pricing_dagster.orchestration.executor import WatchfulExecutor

    @dg.executor(requirements=dg.multiple_process_executor_requirements())
    def celery(context: dg.InitExecutorContext) -> dg.Executor:
        return WatchfulExecutor(layout.choices.folder)

    return celery


def review_definitions(layout: Layout, session: Session | None = None) -> tuple[dg.Definitions, Any]:
    """The assets, their resources and the job."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # partitions on an asset check
        assets = [*(step_assets(layout, step) for step in STEPS), *release_assets(layout)]
    description = "Reviews one valuation quarter, reusing whatever has not changed. The tag pricing/fresh redoes all."
    job = dg.define_asset_job(layout.name(JOB), assets, description=description, executor_def=_executor(layout))
    resources: dict[str, Any] = {
        layout.name("pricing"): session_resource(layout.choices.folder, session),
        layout.name("pricing_tables"): TablesManager(layout.choices.folder),
    }
    if layout.deployment.has_workers:
        resources[layout.name("nothing_passed")] = NothingPassed()
    return dg.Definitions(assets=assets, jobs=[job], resources=resources), job


def build_definitions(project: str | Path, *, prefix: str = "", set_executor: bool = True) -> dg.Definitions:
    """A project's assets, jobs, schedules and sensors, to load or to merge with `Definitions.merge`.

    `prefix` keeps several projects apart in one code location. Pass `set_executor=False` where the
    deployment has its own default executor; the `rate_review` job keeps its own.
    """
    from pricing_dagster.orchestration.schedules import automation

    if not re.fullmatch(r"\w*", prefix, re.ASCII):
        raise SettingsError(f"The prefix {prefix!r} may hold only letters, digits and underscores.")
    choices = load_choices(Path(project).resolve())
    store = open_store(choices.folder)
    layout = layout_of(choices, covered_quarters(choices, store, date.today()))
    layout = replace(layout, prefix=prefix)
    with suppress(StoreError):  # a damaged store must still show in the UI, where its checks say what is wrong
        layout = replace(layout, notes=newest_notes(choices, store))
    definitions, job = review_definitions(layout)
    default = dg.Definitions(executor=job.executor_def if set_executor else None)
    return dg.Definitions.merge(definitions, automation(layout, job), default)
