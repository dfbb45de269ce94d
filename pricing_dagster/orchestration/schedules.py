"""Running unattended: the quarterly schedule, the sensor for a late extract, monitoring, and word of failures."""

import json
from collections.abc import Callable, Collection
from dataclasses import asdict
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg
import polars as pl

from pricing_dagster.core.errors import NoExtractError, PricingError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.fingerprint import choices_fingerprint, files_fingerprint
from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.engine.run import Run
from pricing_dagster.orchestration.instance import is_from_a_command
from pricing_dagster.orchestration.layout import Layout
from pricing_dagster.orchestration.session import PARTITION_TAG, REFUSED_TAG
from pricing_dagster.orchestration.webhook import notify
from pricing_dagster.project.folder import load_choices
from pricing_dagster.project.places import open_store
from pricing_dagster.project.settings import Schedule
from pricing_dagster.reviews.fresh import fresh_experience
from pricing_dagster.reviews.monitor import monitor
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.ingest.steps import read_sources
from pricing_dagster.stages.reports.exhibit import COMMITTEE_PACK
from pricing_dagster.store.approvals import approved_review, reviews
from pricing_dagster.store.chain import AUDIT_RECORD, read_chain
from pricing_dagster.store.files import write_file
from pricing_dagster.store.hashing import json_hash

AUTOMATIC_TAG = "pricing/extract"
RETRY_AFTER = tuple(timedelta(hours=hours) for hours in (0.2, 1, 4, 12, 24, 48))


def due_quarter(today: date, days_after: int) -> Quarter:
    """The latest quarter that ended at least this many days ago."""
    return Quarter.last_completed(today - timedelta(days=days_after - 1))


def crons(plan: Schedule) -> list[str]:
    """Cron has no 'days after', so each day that can be is listed, for leap years too."""
    days = {
        Quarter(date(year, month, 1)).end + timedelta(days=plan.days_after_quarter)
        for year in (2022, 2023)
        for month in (1, 4, 7, 10)
    }
    return sorted({f"{plan.minute} {plan.hour} {day.day} {day.month} *" for day in days})


def review_request(
    folder: Path, quarter: Quarter, today: date, key: Callable[[str], dg.AssetKey] = dg.AssetKey
) -> dg.RunRequest | dg.SkipReason:
    """A run, if the extract covers the whole quarter and is not one that has been reviewed before.

    An extract that has come and cannot be read gets a run of the reading alone, which fails where people are told.
    """
    try:
        choices = load_choices(folder)
        store = open_store(folder)
        read = Run.of_sources(choices, store, quarter, today).build(read_sources)
    except NoExtractError as error:
        return dg.SkipReason(f"Waiting for an extract that covers {quarter}. {error}")
    except PricingError as error:
        request = _request(quarter, str(error))
        tags = {**request.tags, REFUSED_TAG: "true"}
        return dg.RunRequest(request.run_key, tags=tags, asset_selection=list(map(key, read_sources.assets)))
    raw = read.frames
    runs_to = raw["extract"]["extract_date"][0]
    if (quarter.end - runs_to).days > (
        0 if choices.settings.valuation_date else choices.settings.schedule.tolerance_days
    ):
        return dg.SkipReason(f"Waiting for an extract that covers all of {quarter}: this one runs to {runs_to}.")
    hashes = [read.hashes[name] for name in ("raw_policies", "raw_claims")]
    # One long extract may serve several quarters, but only if its own rows reach into each.
    days = pl.concat([raw["raw_claims"]["date"], raw["raw_policies"]["start_date"]])
    reaches_in = days.is_between(quarter.start, quarter.end).any()
    for entry in reviews(read_chain(store)):
        same = [entry.body["assets"][name]["content_hash"] for name in ("raw_policies", "raw_claims")] == hashes
        if same and (entry.quarter == str(quarter) or not reaches_in):
            return dg.SkipReason(f"Waiting for a new extract: this is the one that review {entry.review_id} used.")
    return _request(quarter, [hashes, choices_fingerprint(choices), files_fingerprint(choices, quarter)])


def _request(quarter: Quarter, found: object) -> dg.RunRequest:
    """Its key is made of what was found, so that a correction starts a new run."""
    key = f"{quarter}-{json_hash(found)[:16]}"
    # The quarter goes as a tag, since a code server that has run for months does not list it as a partition yet.
    return dg.RunRequest(run_key=key, tags={PARTITION_TAG: str(quarter), AUTOMATIC_TAG: key})


def when_due(
    request: dg.RunRequest | dg.SkipReason, instance: dg.DagsterInstance, now: datetime
) -> dg.RunRequest | dg.SkipReason:
    """The request, if it has had no run yet, or if its last failed for a reason that may have passed."""
    if isinstance(request, dg.SkipReason):
        return request
    # The schedule and the sensor keep their run keys apart, so each looks for the other's run.
    tries = instance.get_run_records(dg.RunsFilter(tags={AUTOMATIC_TAG: request.tags[AUTOMATIC_TAG]}))
    if not tries:
        return request
    last = tries[0]
    if last.dagster_run.status != dg.DagsterRunStatus.FAILURE:
        return dg.SkipReason("A run has already been started for this extract.")
    if REFUSED_TAG in last.dagster_run.tags or len(tries) > len(RETRY_AFTER):
        return dg.SkipReason(f"Run {last.dagster_run.run_id} of this extract failed, and says what to correct.")
    due = last.update_timestamp + RETRY_AFTER[len(tries) - 1]
    if now < due:
        return dg.SkipReason(f"The last run failed, and will be tried again after {due:%Y-%m-%d %H:%M} UTC.")
    return dg.RunRequest(run_key=f"{request.run_key}-{len(tries) + 1}", tags=request.tags)


def _concerns(layout: Layout, run: dg.DagsterRun, jobs: Collection[str]) -> bool:
    """Whether a run is of this project's jobs or assets. One begun by a command has called the webhook itself."""
    if is_from_a_command(run):
        return False
    own = {layout.key(name) for name in (*STEP_OF, AUDIT_RECORD.name, COMMITTEE_PACK.name)}
    chosen = {*(run.asset_selection or ()), *(check.asset_key for check in run.asset_check_selection or ())}
    is_every_asset = run.job_name.startswith("__ASSET_JOB") and not chosen
    return run.job_name in jobs or is_every_asset or bool(own & chosen)


def automation(layout: Layout, job: Any) -> dg.Definitions:
    folder, plan = layout.choices.folder, layout.choices.settings.schedule
    on_schedule = dg.DefaultScheduleStatus.RUNNING if plan.enabled else dg.DefaultScheduleStatus.STOPPED
    sensing = dg.DefaultSensorStatus.RUNNING if plan.enabled else dg.DefaultSensorStatus.STOPPED
    timing: dict[str, Any] = {"execution_timezone": plan.timezone, "default_status": on_schedule}

    @dg.schedule(crons(plan), name=layout.name("quarterly_review"), job=job, **timing)
    def quarterly(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Reviews the quarter just ended, if its extract has come."""
        today = context.scheduled_execution_time.date()
        quarter = due_quarter(today, plan.days_after_quarter)
        if (today - quarter.end).days != plan.days_after_quarter:
            return dg.SkipReason("This is the day only in a leap year, or only outside one.")
        return when_due(
            review_request(folder, quarter, today, layout.key), context.instance, context.scheduled_execution_time
        )

    @dg.sensor(name=layout.name("late_extract"), job=job, minimum_interval_seconds=900, default_status=sensing)
    def late(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Once the scheduled time has passed with no review of the quarter, starts one when its extract comes."""
        now = datetime.now(ZoneInfo(plan.timezone))
        quarter = due_quarter(
            (now - timedelta(hours=plan.hour, minutes=plan.minute + 5)).date(), plan.days_after_quarter
        )
        sealed = (entry for entry in reviews(read_chain(open_store(folder))) if entry.quarter == str(quarter))
        if any(
            (quarter.end - date.fromisoformat(entry.body["results"]["valuation_date"])).days <= plan.tolerance_days
            for entry in sealed
        ):
            return dg.SkipReason(f"{quarter} has been reviewed.")
        return when_due(review_request(folder, quarter, now.date(), layout.key), context.instance, now)

    @dg.op(name=layout.name("compare_with_approved"))
    def compare(context: dg.OpExecutionContext) -> dg.Output[None]:
        store, today = open_store(folder), date.today()
        if (entry := approved_review(read_chain(store))) is None:
            return dg.Output(None, metadata={"conclusion": "No review is approved, so there is nothing to monitor."})
        review, choices = Sealed(store, entry), load_choices(folder)
        found = monitor(review, fresh_experience(review, choices, today), choices.settings.governance)
        write_file(
            path := folder / "reviews" / review.review_id / f"monitoring-{today}.json",
            json.dumps(asdict(found), indent=1).encode(),
        )
        if found.conclusion != "no action":
            notify(
                choices.settings,
                "monitoring",
                f"Review {review.review_id}: {found.conclusion}. {' '.join(found.reasons)}",
                context.log.warning,
            )
        return dg.Output(
            None,
            metadata={
                "conclusion": found.conclusion,
                "reasons": " ".join(found.reasons),
                "file": dg.MetadataValue.path(path),
                **found.overall,
            },
        )

    @dg.job(
        name=layout.name("monitor"),
        description="Sets new experience against the approved review.",
        executor_def=dg.in_process_executor,
    )
    def watch() -> None:
        compare()

    @dg.run_failure_sensor(
        name=layout.name("failed_run"),
        default_status=dg.DefaultSensorStatus.RUNNING if plan.webhook_env else dg.DefaultSensorStatus.STOPPED,
    )
    def failed(context: dg.RunFailureSensorContext) -> None:
        """Calls the webhook. The reason stays in Dagster, as it may quote a cell of the data."""
        run = context.dagster_run
        if not _concerns(layout, run, (job.name, watch.name)):
            return
        notify(
            layout.choices.settings,
            "run_failed",
            f"Run {run.run_id} of {run.job_name} {run.tags.get(PARTITION_TAG, '')} failed.",
            context.log.warning,
        )

    monthly = dg.ScheduleDefinition(
        layout.name("monthly_monitoring"),
        cron_schedule=f"{plan.minute} {plan.hour} {min(plan.days_after_quarter, 28)} * *",
        job=watch,
        **timing,
    )
    return dg.Definitions(jobs=[watch], schedules=[quarterly, monthly], sensors=[late, failed])
