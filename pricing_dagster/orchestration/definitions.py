"""A project as Dagster definitions."""

import re
import warnings
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

import dagster as dg

from pricing_dagster.errors import SettingsError
from pricing_dagster.orchestration.assets import Graph, review_assets
from pricing_dagster.orchestration.session import Session, session_resource
from pricing_dagster.periods import Quarter
from pricing_dagster.project.folder import Choices, load_choices
from pricing_dagster.project.places import open_store

JOB = "rate_review"
_FIRST = Quarter(date(2000, 1, 1))


def quarters(choices: Choices, others: Iterable[Quarter]) -> dg.StaticPartitionsDefinition:
    """From 2000 to the last completed quarter, and any beyond that are in use.

    A time-window key cannot spell a quarter.
    """
    valuation = choices.settings.valuation_date
    known = [_FIRST, Quarter.last_completed(date.today()), *others, *([Quarter.of(valuation)] if valuation else [])]
    count = (max(known).start.year - min(known).start.year + 1) * 4
    return dg.StaticPartitionsDefinition(
        [str(quarter) for step in range(count) if (quarter := min(known).shifted(step)) <= max(known)]
    )


def review_definitions(graph: Graph, session: Session | None = None) -> tuple[dg.Definitions, Any]:
    """The assets, their resource and the job.

    Steps share a process, as starting one costs more than most of them do.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # partitions on an asset check
        assets = review_assets(graph)
    description = "Reviews one valuation quarter, reusing whatever has not changed. The tag pricing/fresh redoes all."
    job = dg.define_asset_job(graph.name(JOB), assets, description=description, executor_def=dg.in_process_executor)
    resources = {graph.name("pricing"): session_resource(graph.choices.folder, session)}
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
    graph = Graph(choices, quarters(choices, map(Quarter.parse, open_store(folder).quarters())), prefix)
    definitions, job = review_definitions(graph)
    return dg.Definitions.merge(
        definitions, automation(graph, job), dg.Definitions(executor=dg.in_process_executor if set_executor else None)
    )
