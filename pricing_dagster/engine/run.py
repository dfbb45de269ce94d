"""One run of one quarter: building or reusing each step, and storing what it makes."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, Self

import polars as pl

from pricing_dagster.core.columns import Columns, Tabular, in_memory
from pricing_dagster.core.errors import DataError, StoreError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.core.schema import Table
from pricing_dagster.engine.draft import Draft
from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.engine.plan import NOT_MADE, Plan, newest_quarter
from pricing_dagster.engine.running import context_of, looks_outside, run_step
from pricing_dagster.engine.what_if import Workings
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.ingest.steps import read_sources
from pricing_dagster.stages.step import Step
from pricing_dagster.stages.tables import Tables
from pricing_dagster.store.chain import now
from pricing_dagster.store.hashing import content_hash
from pricing_dagster.store.store import AssetVersion, DamageError, Store

# Given a step that was built, with its inputs and outputs: the MLflow run that it was logged to, if it was.
Track = Callable[[Step, Tables, Mapping[str, AssetVersion]], str | None]


@dataclass(frozen=True)
class Outcome:
    versions: dict[str, AssetVersion]
    reused: bool


@dataclass(frozen=True)
class Unwritten:
    """A step's tables, built and not yet stored."""

    frames: dict[str, Tabular]
    hashes: dict[str, str]


class CheckError(StoreError):
    """A table that a step made failed its pandera check."""

    def __init__(self, asset: str, message: str) -> None:
        super().__init__(message)
        self.asset = asset


class Run:
    """It does the step that it is given. Dagster gives them in order, and the `plan` says what is up to date."""

    def __init__(self, choices: Choices, store: Store, quarter: Quarter, today: date) -> None:
        self.choices = choices
        self.store = store
        self.quarter = quarter
        self.today = today
        self.plan = Plan(choices, store, quarter)
        self.seconds: dict[str, float] = {}
        self._opened: dict[tuple[str, int], Columns] = {}
        self._unwritten: dict[str, Unwritten] = {}
        self._memo: dict[Hashable, Any] = {}

    @classmethod
    def of_sources(cls, choices: Choices, store: Store, quarter: Quarter | None, today: date) -> Self:
        """Reads the sources, and writes nothing. The quarter is by default the one that the extract runs to."""
        draft = Draft(choices, store, quarter, today)
        started = time.perf_counter()
        frames = draft.build(read_sources)
        run = cls(choices, store, draft.settle_quarter(), today)
        run._hold(read_sources, frames)
        run.seconds[read_sources.name] = time.perf_counter() - started
        return run

    @cached_property
    def newest_quarter(self) -> Quarter:
        return newest_quarter(self.store) or self.quarter

    def pin(self, step: Step, versions: Mapping[str, AssetVersion]) -> None:
        self.plan.pinned |= versions
        self._unwritten.pop(step.name, None)

    def open(self, version: AssetVersion) -> Columns:
        key = version.asset, version.delta_version
        if key not in self._opened:
            self._opened[key] = self.store.read(version)
        return self._opened[key]

    def is_sound(self, version: AssetVersion) -> bool:
        """Whether the stored files still hold this content."""
        try:
            self.open(version)
        except DamageError:
            return False
        return True

    def tables(self, versions: Mapping[str, AssetVersion]) -> Tables:
        hashes = {name: version.content_hash for name, version in versions.items()}
        return Tables(hashes, lambda name: self.open(versions[name]), self._memo)

    def inputs(self, step: Step) -> dict[str, AssetVersion]:
        """A step's inputs, which must exist and be up to date."""
        stale = self.plan.stale(step.inputs)
        lacking = [name for name, reason in stale.items() if reason == NOT_MADE]
        if lacking:
            raise StoreError(
                f"{step.assets[0]} needs {', '.join(lacking)} for {self.quarter}. Materialise upstream first, or "
                "run the whole graph."
            )
        if stale:
            name, reason = next(iter(stale.items()))
            raise StoreError(
                f"{step.assets[0]} cannot be built: {name} is stale, as {reason}. Materialise {name} first."
            )
        return self.plan.versions(step.inputs)

    def build(self, step: Step) -> Unwritten:
        """Run a step in memory, once."""
        if step.name not in self._unwritten:
            tables = self.tables(self.inputs(step))
            context = context_of(step, tables, self.choices, self.quarter, self.today, self.store, self._what_if)
            self._hold(step, run_step(step, context))
        return self._unwritten[step.name]

    def _what_if(self, changes: Mapping[str, Any]) -> Callable[[str], pl.DataFrame]:
        just_read = list(self.plan.versions(STEP_OF).values())
        workings = Workings(self.store, self.quarter, self.today, self.plan.ledger, self.open, just_read, self._memo)
        return workings.what_if(self.choices, changes)

    def _hold(self, step: Step, frames: dict[str, Tabular]) -> None:
        self._unwritten[step.name] = Unwritten(frames, {name: content_hash(frame) for name, frame in frames.items()})

    def by_peril(self, step: Step) -> list[Step]:
        """The step in parts that different machines can do."""
        return [step.for_peril(peril) for peril in self.tables(self.inputs(step)).peril_names]

    def gather(self, step: Step, run_id: str) -> None:
        """Put a step's table together from its parts, making any that is missing."""
        parts = (self.materialise(part, run_id).versions[part.assets[0]] for part in self.by_peril(step))
        self._hold(step, {step.assets[0]: pl.concat(self.open(part).frame() for part in parts)})

    def reusable(self, step: Step) -> dict[str, AssetVersion] | None:
        """The stored tables that building the step again would give, if they are sound."""
        made = self.plan.already_made(step)
        if made is None:
            return None
        contents = {name: version.content_hash for name, version in made.items()}
        if looks_outside(step, self.choices) and self.build(step).hashes != contents:
            return None
        return made if all(map(self.is_sound, made.values())) else None

    def materialise(self, step: Step, run_id: str, *, fresh: bool = False, track: Track | None = None) -> Outcome:
        """Reuse a step's outputs or make them. They enter the ledger together or not at all."""
        started = time.perf_counter()
        inputs = self.inputs(step)
        reused = None if fresh else self.reusable(step)
        versions = reused or self._write(step, inputs, run_id, fresh)
        if track and not reused:
            mlflow_run = track(step, self.tables(inputs | versions), inputs | versions)
            versions = {name: replace(version, mlflow_run_id=mlflow_run) for name, version in versions.items()}
        # An older version that is reused becomes the latest again. Perils share one table, so theirs has no latest.
        is_latest = all(version == self.plan.latest(name) for name, version in versions.items())
        if not reused or (step.peril is None and not is_latest):
            self.store.log(list(versions.values()))
            self.plan.ledger += versions.values()
        self.pin(step, versions)
        self.seconds[step.name] = self.seconds.get(step.name, 0.0) + time.perf_counter() - started
        return Outcome(versions, reused is not None)

    def _write(self, step: Step, inputs: dict[str, AssetVersion], run_id: str, fresh: bool) -> dict[str, AssetVersion]:
        built = self.build(step)
        frames = {table.name: _checked(table, built.frames[table.name]) for table in step.outputs}
        recipe = self.plan.recipe(step)
        versions = {}
        for name, frame in frames.items():
            kept = None if fresh else self._stored_already(name, built.hashes[name])
            version = versions[name] = AssetVersion(
                asset=name,
                quarter=str(self.quarter),
                delta_version=kept.delta_version if kept else self.store.write(name, frame, str(self.quarter), run_id),
                content_hash=built.hashes[name],
                rows=frame.height,
                inputs={other: used.reference for other, used in inputs.items()},
                settings_hash=recipe.settings,
                code_hash=recipe.code,
                dagster_run_id=run_id,
                mlflow_run_id=None,
                written_at=now(),
            )
            if not kept:  # one that is kept was opened to check it
                held = Columns.of(frame)
                self._opened[name, version.delta_version] = (
                    self.store.read_unchecked(version) if held.is_large else held
                )
        return versions

    def _stored_already(self, asset: str, content: str) -> AssetVersion | None:
        alike = (each for each in reversed(self.plan.ledger) if (each.asset, each.content_hash) == (asset, content))
        latest = next(alike, None)
        return latest if latest and self.is_sound(latest) else None


def _checked(table: Table, rows: Tabular) -> pl.DataFrame:
    frame = in_memory(rows)
    try:
        table.validate(frame)
    except DataError as error:
        raise CheckError(table.name, f"{error} It was not written.") from None
    return frame
