"""A project as Dagster definitions."""

import re
import warnings
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

import dagster as dg

from pricing_dagster.core.errors import SettingsError, require_extra
from pricing_dagster.core.periods import Quarter
from pricing_dagster.orchestration.assets import review_assets
from pricing_dagster.orchestration.by_peril import NothingPassed
from pricing_dagster.orchestration.layout import Layout
from pricing_dagster.orchestration.session import Session, session_resource
from pricing_dagster.project.deployment import load_deployment
from pricing_dagster.project.folder import Choices, load_choices
from pricing_dagster.project.places import open_store

JOB = "rate_review"
_FIRST = Quarter(date(2000, 1, 1))


def layout_of(choices: Choices, in_use: Iterable[Quarter], prefix: str = "") -> Layout:
    """Partitions run from 2000 to the last completed quarter, and to any beyond that are in use.

    They are static because a time-window key cannot spell a quarter.
    """
    valuation = choices.settings.valuation_date
    known = [_FIRST, Quarter.last_completed(date.today()), *in_use, *([Quarter.of(valuation)] if valuation else [])]
    count = (max(known).start.year - min(known).start.year + 1) * 4
    keys = [str(quarter) for step in range(count) if (quarter := min(known).shifted(step)) <= max(known)]
    return Layout(choices, load_deployment(choices.folder), dg.StaticPartitionsDefinition(keys), prefix)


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
        assets = review_assets(layout)
    description = "Reviews one valuation quarter, reusing whatever has not changed. The tag pricing/fresh redoes all."
    job = dg.define_asset_job(layout.name(JOB), assets, description=description, executor_def=_executor(layout))
    resources: dict[str, Any] = {layout.name("pricing"): session_resource(layout.choices.folder, session)}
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
    choices = load_choices(folder := Path(project).resolve())
    layout = layout_of(choices, map(Quarter.parse, open_store(folder).quarters()), prefix)
    definitions, job = review_definitions(layout)
    default = dg.Definitions(executor=job.executor_def if set_executor else None)
    return dg.Definitions.merge(definitions, automation(layout, job), default)
