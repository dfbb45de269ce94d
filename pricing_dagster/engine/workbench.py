"""One run's view of one quarter: the versions in play, and building or reusing each step."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import polars as pl

from pricing_dagster.core.columns import Columns, Tabular, in_memory, is_large
from pricing_dagster.core.errors import DataError, StoreError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.fingerprint import code_hash, settings_hash
from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.engine.running import context_of, run_step
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.step import Step
from pricing_dagster.stages.tables import Tables
from pricing_dagster.store.chain import now, read_chain
from pricing_dagster.store.hashing import content_hash
from pricing_dagster.store.purges import purged_versions
from pricing_dagster.store.store import AssetVersion, DamageError, Store

Track = Callable[[str, Tables, Mapping[str, AssetVersion]], str | None]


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


class Workbench:
    """Versions that this run has made or reused are pinned, so another run of the quarter cannot change them."""

    def __init__(self, choices: Choices, store: Store, quarter: Quarter, today: date) -> None:
        self.choices, self.store, self.quarter, self.today = choices, store, quarter, today
        gone = purged_versions(read_chain(store))
        self.ledger = [v for v in store.versions(str(quarter)) if (v.asset, v.delta_version) not in gone]
        self.pinned: dict[str, AssetVersion] = {}
        self.seconds: dict[str, float] = {}
        self._opened: dict[tuple[str, int], Columns] = {}
        self._unwritten: dict[str, Unwritten] = {}
        self._memo: dict[Hashable, Any] = {}

    def adopt(self, keys: Collection[str]) -> None:
        """Pin what other processes have made or reused for the same run."""
        self.pinned |= {version.asset: version for version in self.ledger if version.key in keys}

    def pin(self, step: Step, versions: Mapping[str, AssetVersion]) -> None:
        self.pinned |= versions
        self._unwritten.pop(step.name, None)

    def latest(self, asset: str) -> AssetVersion | None:
        return next((version for version in reversed(self.ledger) if version.asset == asset), None)

    def current(self, asset: str) -> AssetVersion | None:
        return self.pinned.get(asset) or self.latest(asset)

    def open(self, version: AssetVersion) -> Columns:
        if (key := (version.asset, version.delta_version)) not in self._opened:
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
        """A step's inputs, which must exist and agree with each other."""
        found = {name: version for name in step.inputs if (version := self.current(name))}
        if lacking := [name for name in step.inputs if name not in found]:
            raise StoreError(
                f"{step.assets[0]} needs {', '.join(lacking)} for {self.quarter}. Materialise upstream first, or "
                "run the whole graph."
            )
        for name, version in found.items():
            for other in _changed_inputs(version, found.get):
                raise StoreError(
                    f"{step.assets[0]} cannot be built: {name} is stale, as {other} has changed. Materialise "
                    f"{name} first."
                )
        return found

    def build(self, step: Step) -> Unwritten:
        """Run a step in memory, once."""
        if step.name not in self._unwritten:
            tables = self.tables(self.inputs(step))
            self.hold(
                step, run_step(step, context_of(step, tables, self.choices, self.quarter, self.today, self.store))
            )
        return self._unwritten[step.name]

    def hold(self, step: Step, frames: dict[str, Tabular]) -> None:
        self._unwritten[step.name] = Unwritten(frames, {name: content_hash(frame) for name, frame in frames.items()})

    def by_peril(self, step: Step) -> list[Step]:
        """The step in parts that different machines can do."""
        return [step.for_peril(peril) for peril in self.tables(self.inputs(step)).peril_names]

    def gather(self, step: Step, run_id: str) -> None:
        """Put a step's table together from its parts, making any that is missing."""
        parts = (self.materialise(part, run_id).versions[part.assets[0]] for part in self.by_peril(step))
        self.hold(step, {step.assets[0]: pl.concat(self.open(part).frame() for part in parts)})

    def reusable(self, step: Step) -> dict[str, AssetVersion] | None:
        """The step's latest sound outputs that were made from these inputs, settings and code, if there are any."""
        hashes = {name: version.content_hash for name, version in self.inputs(step).items()}
        made_from = (hashes, settings_hash(step, self.choices), code_hash(step.stage))
        found = {
            v.asset: v
            for v in self.ledger
            if v.asset in step.assets and (v.input_hashes, v.settings_hash, v.code_hash) == made_from
        }
        if len(found) < len(step.assets):
            return None
        if step.reads_outside and self.build(step).hashes != {name: v.content_hash for name, v in found.items()}:
            return None
        return found if all(map(self.is_sound, found.values())) else None

    def materialise(self, step: Step, run_id: str, *, fresh: bool = False, track: Track | None = None) -> Outcome:
        """Reuse a step's outputs or make them. They enter the ledger together or not at all."""
        started, inputs = time.perf_counter(), self.inputs(step)
        reused = None if fresh else self.reusable(step)
        versions = reused or self._write(step, inputs, run_id, fresh)
        if track and not reused and (mlflow_run := track(step.assets[0], self.tables(versions), inputs | versions)):
            versions = {name: replace(version, mlflow_run_id=mlflow_run) for name, version in versions.items()}
        if not reused or (step.peril is None and any(v != self.latest(name) for name, v in versions.items())):
            self.store.log(list(versions.values()))
            self.ledger += versions.values()
        self.pin(step, versions)
        self.seconds[step.name] = self.seconds.get(step.name, 0.0) + time.perf_counter() - started
        return Outcome(versions, reused is not None)

    def _write(self, step: Step, inputs: dict[str, AssetVersion], run_id: str, fresh: bool) -> dict[str, AssetVersion]:
        built = self.build(step)
        frames = {name: in_memory(table) for name, table in built.frames.items()}
        for table in step.outputs:
            try:
                table.validate(frames[table.name])
            except DataError as error:
                raise CheckError(table.name, str(error)) from None
        references = {name: version.reference for name, version in inputs.items()}
        versions, made_from = {}, (references, settings_hash(step, self.choices), code_hash(step.stage))
        for name, frame in frames.items():
            content = built.hashes[name]
            same = next((v for v in reversed(self.ledger) if (v.asset, v.content_hash) == (name, content)), None)
            kept = same if same and not fresh and self.is_sound(same) else None
            number = kept.delta_version if kept else self.store.write(name, frame)
            versions[name] = AssetVersion(
                name, str(self.quarter), number, content, frame.height, *made_from, run_id, None, now()
            )
            if not is_large(*frame.shape):
                self._opened[name, number] = Columns.of(frame)
            elif not kept:  # one that is kept was opened to check it
                self._opened[name, number] = self.store.read_unchecked(versions[name])
        return versions

    def stale(self) -> dict[str, str]:
        """Each asset that does not belong with the rest as they stand, and why."""
        reasons: dict[str, str] = {}
        for name, step in STEP_OF.items():
            if (version := self.current(name)) is None:
                reasons[name] = "it has not been materialised"
            elif version.settings_hash != settings_hash(step, self.choices):
                reasons[name] = "its settings have changed"
            elif version.code_hash != code_hash(step.stage):
                reasons[name] = "the code has changed"
            elif changed := _changed_inputs(version, self.current):
                reasons[name] = f"{changed[0]} has changed"
            elif upstream := [other for other in version.inputs if other in reasons]:
                reasons[name] = f"{upstream[0]} is stale"
            elif not self.is_sound(version):
                reasons[name] = "a file of it is missing or damaged"
        return reasons


def _changed_inputs(version: AssetVersion, current: Callable[[str], AssetVersion | None]) -> list[str]:
    return [name for name, then in version.input_hashes.items() if (it := current(name)) and it.content_hash != then]
