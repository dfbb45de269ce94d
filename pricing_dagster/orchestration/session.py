"""What the assets of one Dagster run share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import dagster as dg

from pricing_dagster.audit.chain import Entry
from pricing_dagster.errors import PricingError
from pricing_dagster.graph.workbench import Workbench
from pricing_dagster.orchestration.tracking import Tracker
from pricing_dagster.periods import Quarter
from pricing_dagster.project.folder import load_choices
from pricing_dagster.project.places import open_store, open_tracking
from pricing_dagster.storage.sqlite import quick_writes

FRESH_TAG = "pricing/fresh"


@dataclass
class Session:
    """`pricing run` makes one itself, to pass in the sources that it has read and to get the result back."""

    folder: Path
    bench: Workbench | None = None
    progress: Callable[[str], None] = lambda line: None
    sealed: Entry | None = None
    error: BaseException | None = None
    start: Any = field(default=None, repr=False)
    _tracker: Tracker | None = None

    def workbench(self, context: dg.AssetExecutionContext) -> Workbench:
        if self.bench is None:
            self.bench = Workbench(
                load_choices(self.folder), open_store(self.folder), Quarter.parse(context.partition_key), date.today()
            )
            self.bench.adopt_run(context.run.run_id)
        return self.bench

    @property
    def tracker(self) -> Tracker:
        assert self.bench is not None
        if self._tracker is None:
            self._tracker = Tracker(
                open_tracking(self.folder, self.bench.choices.settings.name), self.start, self.bench.quarter
            )
        return self._tracker

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """A user's mistake fails the step with its message alone."""
        try:
            yield
        except PricingError as error:
            self.error = self.error or error
            raise dg.Failure(str(error), allow_retries=False) from None
        except BaseException as error:
            self.error = self.error or error
            raise

    def close(self) -> None:
        if self._tracker:
            self._tracker.close(failed=self.error is not None)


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
