"""What the assets of one Dagster run share within a process."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path

import dagster as dg

from pricing_dagster.core.errors import DataError, OutageError, PricingError, SettingsError, StoreError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.fingerprint import choices_fingerprint, files_fingerprint
from pricing_dagster.engine.order import VIEWS
from pricing_dagster.engine.plan import newest_quarter
from pricing_dagster.engine.run import Run
from pricing_dagster.orchestration.metadata import LEDGER_KEY
from pricing_dagster.orchestration.progress import Progress
from pricing_dagster.orchestration.quarters import is_quarter
from pricing_dagster.project.deployment import load_deployment
from pricing_dagster.project.folder import load_choices
from pricing_dagster.project.places import open_store, open_tracking
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.ingest.steps import read_sources
from pricing_dagster.stages.step import Step
from pricing_dagster.stages.tables import Tables
from pricing_dagster.store.sqlite import quick_writes
from pricing_dagster.store.store import AssetVersion, Store
from pricing_dagster.store.tracker import Tracker

PARTITION_TAG = "dagster/partition"
FRESH_TAG = "pricing/fresh"
CHOICES_TAG = "pricing/choices"
FILES_TAG = "pricing/files"
REFUSED_TAG = "pricing/refused"  # on a run that the data or the settings stopped, which another try would not mend
_RANGE_TAG = "dagster/asset_partition_range_start"
Context = dg.AssetExecutionContext | dg.OpExecutionContext


def quarter_of(dagster_run: dg.DagsterRun, store: Store) -> Quarter:
    """A run of checks alone, or of a team's own assets, may name no quarter. It takes the newest in the store."""
    if _RANGE_TAG in dagster_run.tags:
        raise SettingsError("A run reviews one quarter. Launch a range as a backfill, with a run for each.")
    named = dagster_run.tags.get(PARTITION_TAG, "")
    quarter = Quarter.parse(named) if is_quarter(named) else newest_quarter(store)
    if quarter is None:
        raise StoreError("No quarter has been materialised yet. Choose one as the partition.")
    return quarter


def joined(folder: Path, instance: dg.DagsterInstance, dagster_run: dg.DagsterRun) -> Run:
    """With the versions that the run's earlier steps used, in whatever process they ran."""
    store = open_store(folder)
    run = Run(load_choices(folder), store, quarter_of(dagster_run, store), date.today())
    events = instance.all_logs(dagster_run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
    pages = (event.asset_materialization.metadata for event in events if event.asset_materialization)
    run.plan.adopt({str(page[LEDGER_KEY].value) for page in pages if LEDGER_KEY in page})
    return run


@dataclass
class Session:
    """`pricing run` makes one itself, to pass in the sources that it has read and to get any error back."""

    folder: Path
    run: Run | None = None
    progress: Progress = field(default_factory=Progress)
    error: BaseException | None = None
    resource: dg.InitResourceContext | None = field(default=None, repr=False)
    _tracker: Tracker | None = None

    @contextmanager
    def working(self, context: Context, *, reads_files: bool = False) -> Iterator[Run]:
        """A user's mistake fails the step with its message alone. Only an outage is worth another try."""
        try:
            self.run = self.run or joined(self.folder, context.instance, context.run)
            if CHOICES_TAG in context.run.tags:
                _require_same_project(self.run, context.run, reads_files)
            yield self.run
        except BaseException as error:
            self.error = self.error or error
            # A scheduled run's sources were sound when it was asked for, so a failure to read them may pass.
            if isinstance(error, DataError | SettingsError) and not reads_files:
                context.instance.add_run_tags(context.run.run_id, {REFUSED_TAG: "true"})
            if isinstance(error, PricingError):
                raise dg.Failure(str(error), allow_retries=isinstance(error, OutageError)) from None
            raise

    def _started_tracker(self) -> Tracker:
        assert self.run and self.resource and self.resource.run
        if self._tracker is None:
            tracking = open_tracking(self.folder, self.run.choices.settings.name)
            self._tracker = Tracker(tracking, self.resource.run.run_id, str(self.run.quarter), self._warn)
        return self._tracker

    def track(self, step: Step, tables: Tables, versions: Mapping[str, AssetVersion]) -> str | None:
        """Log a step that was built, and return the MLflow run's id if there was anything to log."""
        if step is read_sources and not load_deployment(self.folder).has_workers:
            self._started_tracker()  # new sources mean new models, and MLflow can be ready by then
        run_id = None
        tags = {f"version.{name}": f"{each.delta_version} {each.content_hash}" for name, each in versions.items()}
        for view in (VIEWS[name] for name in step.assets if name in VIEWS):
            if view.logged:
                run_id = self._started_tracker().log(partial(view.logged, tables), tags)
        return run_id

    def name_review(self, review: Sealed) -> None:
        """Tag this run's MLflow run, which other processes may have written."""
        made_here = (each for each in review.assets.values() if each.dagster_run_id == review.record["dagster_run_id"])
        for run_id in {each.mlflow_run_id for each in made_here if each.mlflow_run_id}:
            self._started_tracker().tag(run_id, "review_id", review.review_id)

    def _warn(self, line: str) -> None:
        if self.resource and self.resource.log:
            self.resource.log.warning(line)
        self.progress.say(line)

    def close(self) -> None:
        if self._tracker:
            self._tracker.close(failed=self.error is not None)


def _require_same_project(run: Run, dagster_run: dg.DagsterRun, reads_files: bool) -> None:
    if dagster_run.status != dg.DagsterRunStatus.STARTED:
        raise PricingError("The run had ended before a worker took this step.")
    there = f"The worker on {socket.gethostname()}, in {run.choices.folder},"
    if dagster_run.tags[CHOICES_TAG] != choices_fingerprint(run.choices):
        raise PricingError(
            f"{there} has another review.yaml, transforms or version of the code than the run began with. Give every "
            "machine the same, and restart a worker after an upgrade."
        )
    if reads_files and dagster_run.tags[FILES_TAG] != files_fingerprint(run.choices, run.quarter):
        raise PricingError(
            f"{there} has other source files than the run began with. Give every machine the same, and run again."
        )


def session_resource(folder: Path, given: Session | None) -> dg.ResourceDefinition:
    @dg.resource(description="The project's settings, store and MLflow run.")
    def pricing(context: dg.InitResourceContext) -> Iterator[Session]:
        session = given or Session(folder)
        session.resource = context
        try:
            with nullcontext() if given else quick_writes(folder / "store"):
                yield session
        finally:
            session.close()

    return pricing
