"""What the assets of one Dagster run share within a process."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import dagster as dg

from pricing_dagster.core.errors import OutageError, PricingError, SettingsError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.fingerprint import choices_fingerprint, files_fingerprint
from pricing_dagster.engine.workbench import Workbench
from pricing_dagster.orchestration.metadata import LEDGER_KEY
from pricing_dagster.orchestration.tracking import Tracker
from pricing_dagster.project.folder import load_choices
from pricing_dagster.project.places import open_store, open_tracking
from pricing_dagster.store.sqlite import quick_writes

PARTITION_TAG, FRESH_TAG = "dagster/partition", "pricing/fresh"
CHOICES_TAG, FILES_TAG = "pricing/choices", "pricing/files"
Context = dg.AssetExecutionContext | dg.OpExecutionContext


@dataclass
class Session:
    """`pricing run` makes one itself, to pass in the sources that it has read and to get any error back."""

    folder: Path
    bench: Workbench | None = None
    progress: Callable[[str], None] = lambda line: None
    error: BaseException | None = None
    start: Any = field(default=None, repr=False)
    _tracker: Tracker | None = None

    @contextmanager
    def working(self, context: Context, *, reads_files: bool = False) -> Iterator[Workbench]:
        """A user's mistake fails the step with its message alone. Only an outage is worth another try."""
        try:
            self.bench = self.bench or self._joined(context)
            if CHOICES_TAG in context.run.tags:
                _require_same_project(self.bench, context.run, reads_files)
            yield self.bench
        except BaseException as error:
            self.error = self.error or error
            if isinstance(error, PricingError):
                raise dg.Failure(str(error), allow_retries=isinstance(error, OutageError)) from None
            raise

    def _joined(self, context: Context) -> Workbench:
        """A workbench with the versions that this run's earlier steps used, in whatever process they ran."""
        bench = Workbench(
            load_choices(self.folder), open_store(self.folder), Quarter.parse(context.partition_key), date.today()
        )
        events = context.instance.all_logs(context.run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
        shown = (event.asset_materialization.metadata for event in events if event.asset_materialization)
        bench.adopt({str(details[LEDGER_KEY].value) for details in shown if LEDGER_KEY in details})
        return bench

    @property
    def tracker(self) -> Tracker:
        assert self.bench is not None
        if self._tracker is None:
            tracking = open_tracking(self.folder, self.bench.choices.settings.name)
            self._tracker = Tracker(tracking, self.start, self.bench.quarter, self._warn)
        return self._tracker

    def _warn(self, line: str) -> None:
        self.start.log.warning(line)
        self.progress(line)

    def close(self) -> None:
        if self._tracker:
            self._tracker.close(failed=self.error is not None)


def _require_same_project(bench: Workbench, run: dg.DagsterRun, reads_files: bool) -> None:
    if run.status != dg.DagsterRunStatus.STARTED:
        raise PricingError("The run had ended before a worker took this step.")
    there = f"The worker on {socket.gethostname()}, in {bench.choices.folder},"
    if run.tags[CHOICES_TAG] != choices_fingerprint(bench.choices):
        raise SettingsError(
            f"{there} has another review.yaml, transforms or version of the code than the run began with. Give every "
            "machine the same, and restart a worker after an upgrade."
        )
    if reads_files and run.tags[FILES_TAG] != files_fingerprint(bench.choices, bench.quarter):
        raise SettingsError(
            f"{there} has other source files than the run began with. Give every machine the same, and run again."
        )


def session_resource(folder: Path, given: Session | None) -> dg.ResourceDefinition:
    @dg.resource(description="The project's settings, store and MLflow run.")
    def pricing(context: dg.InitResourceContext) -> Iterator[Session]:
        session = given or Session(folder)
        session.start = context
        try:
            with nullcontext() if given else quick_writes(folder / "store"):
                yield session
        finally:
            session.close()

    return pricing
