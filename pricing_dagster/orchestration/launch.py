"""Starting a review from this process, as a Dagster run that the UI then shows."""

import sqlite3
from datetime import date
from pathlib import Path
from typing import Any

import dagster as dg
from sqlalchemy.exc import OperationalError

from pricing_dagster.core.columns import in_memory
from pricing_dagster.core.errors import INTERRUPTED, OutageError, PricingError, StoreError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.check import extract_notes
from pricing_dagster.engine.order import STEPS
from pricing_dagster.engine.run import Run
from pricing_dagster.orchestration.definitions import JOB, layout_of, review_definitions
from pricing_dagster.orchestration.instance import (
    PROCESS_TAG,
    file_runs_under,
    kept_connections,
    open_instance,
    process_tag,
)
from pricing_dagster.orchestration.layout import Layout
from pricing_dagster.orchestration.progress import Progress, reason_of, step_seconds
from pricing_dagster.orchestration.session import FRESH_TAG, Session
from pricing_dagster.orchestration.webhook import notify
from pricing_dagster.project.folder import Choices, load_choices
from pricing_dagster.project.places import open_store
from pricing_dagster.reviews.review import Review
from pricing_dagster.stages.ingest.steps import read_sources
from pricing_dagster.store.approvals import review_of_run
from pricing_dagster.store.chain import read_chain
from pricing_dagster.store.sqlite import quick_writes
from pricing_dagster.store.store import AssetVersion

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_review(folder: Path, quarter: Quarter | None, fresh: bool, progress: Progress) -> Review:
    choices = load_choices(folder)
    try:
        return _run(choices, quarter, fresh, progress)
    except Exception as error:
        notify(
            choices.settings,
            "run_failed",
            f"The review of {quarter or 'the latest quarter'} could not finish.",
            progress.say,
        )
        if not isinstance(error, PricingError) and (plain := _in_plain_words(error, folder)):
            raise plain from None
        raise


def _in_plain_words(error: BaseException | None, folder: Path) -> PricingError | None:
    """Dagster and MLflow wrap a full disk or a lost database in errors of their own."""
    while error is not None and not isinstance(error, OSError | OperationalError | sqlite3.Error):
        error = error.__cause__ or error.__context__
    if error is None:
        return None
    if isinstance(error, OperationalError) and not isinstance(error.orig, sqlite3.Error):
        return OutageError("PostgreSQL stopped answering during the run. Check that it is up, and run again.")
    return StoreError(
        f"Could not write to {folder / 'store'}: {str(error).splitlines()[0]}. Check its free space and permissions."
    )


def _run(choices: Choices, quarter: Quarter | None, fresh: bool, progress: Progress) -> Review:
    run = Run.of_sources(choices, open_store(choices.folder), quarter, date.today())
    for line in extract_notes(in_memory(run.build(read_sources).frames["extract"]).row(0, named=True)):
        progress.say(line)
    progress.say(f"Reviewing {choices.settings.name} for {run.quarter}.")
    store = run.store
    quarter = run.quarter
    layout = layout_of(choices, [quarter])
    read = dict(run.seconds)
    tags = {PROCESS_TAG: process_tag()} | ({FRESH_TAG: "true"} if fresh else {})
    options = {"run_config": _QUIET, "tags": tags, "raise_on_error": False}
    with quick_writes(choices.folder / "store"), open_instance(choices.folder) as instance, kept_connections(instance):
        file_runs_under(instance, JOB)
        if layout.deployment.has_workers:
            from pricing_dagster.orchestration.remote import run_on_workers

            del run  # the workers read the sources for themselves
            result = run_on_workers(choices, quarter, instance, options, progress)
        else:
            result = _run_here(layout, run, instance, options, progress)
    if not result.success or (entry := review_of_run(read_chain(store), result.run_id)) is None:
        raise StoreError(f"Dagster run {result.run_id} failed. `pricing ui` shows why.")
    review = Review(choices.folder, store, entry)
    if layout.deployment.has_workers:
        review.write_pack()
    review.reused = [name for name, version in review.assets.items() if version.dagster_run_id != result.run_id]
    seconds = step_seconds(result.all_events)
    review.seconds = {
        name: round((seconds.get(step.name, 0.0) + read.get(step.name, 0.0)) / len(step.assets), 3)
        for step in STEPS
        for name in step.assets
    } | {"audit_record": round(seconds["seal_review"], 3), "committee_pack": round(seconds["write_pack"], 3)}
    return review


def _run_here(
    layout: Layout,
    run: Run,
    instance: dg.DagsterInstance,
    options: dict[str, Any],
    progress: Progress,
) -> Any:
    session = Session(layout.choices.folder, run, progress)
    job = review_definitions(layout, session)[0].resolve_job_def(JOB)
    settled = set() if FRESH_TAG in options["tags"] else _settled(run, instance, progress)
    if settled:
        progress.say(f"Reusing {len(settled)} unchanged assets.")
    rest = [key for key in job.asset_layer.executable_asset_keys if key.path[-1] not in settled]
    result = job.execute_in_process(
        instance=instance, partition_key=str(run.quarter), asset_selection=rest if settled else None, **options
    )
    if any(
        reason_of(event) == INTERRUPTED for event in result.all_events if event.is_step_failure or event.is_job_failure
    ):
        raise KeyboardInterrupt
    if session.error:
        raise session.error
    return result


def _settled(run: Run, instance: dg.DagsterInstance, progress: Progress) -> set[str]:
    """Assets that are up to date, and that Dagster already shows so.

    Leaving them out of the run saves most of a rerun's time.
    """
    settled: set[str] = set()
    for step in STEPS:
        versions = run.reusable(step) if set(step.inputs) <= settled else None
        if versions and all(
            each == run.plan.latest(each.asset) and _is_shown(instance, each) for each in versions.values()
        ):
            run.pin(step, versions)
            settled |= set(versions)
            progress.count()
    return settled


def _is_shown(instance: dg.DagsterInstance, version: AssetVersion) -> bool:
    latest = dg.AssetRecordsFilter(dg.AssetKey(version.asset), asset_partitions=[version.quarter])
    shown = (record.asset_materialization for record in instance.fetch_materializations(latest, limit=1).records)
    return any(event and (event.tags or {}).get("dagster/data_version") == version.content_hash for event in shown)
