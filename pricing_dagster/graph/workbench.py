"""One run's view of one quarter: the versions in play, and building or reusing each step."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import polars as pl

from pricing_dagster.audit.chain import now
from pricing_dagster.errors import DataError, StoreError
from pricing_dagster.graph.step import Step, code_hash
from pricing_dagster.graph.steps import STEP_OF
from pricing_dagster.graph.tables import Tables
from pricing_dagster.periods import Quarter
from pricing_dagster.project.folder import Choices
from pricing_dagster.storage.hashing import content_hash
from pricing_dagster.storage.store import AssetVersion, DamageError, Store

Track = Callable[[Step, Mapping[str, pl.DataFrame], Mapping[str, AssetVersion]], str | None]


@dataclass(frozen=True)
class Outcome:
    versions: dict[str, AssetVersion]
    reused: bool


class CheckError(StoreError):
    """A table that a step made failed its pandera check."""

    def __init__(self, asset: str, message: str) -> None:
        super().__init__(message)
        self.asset = asset


class Workbench:
    """Versions that this run has made or reused are pinned, so another run of the quarter cannot change them
    under it.
    """

    def __init__(self, choices: Choices, store: Store, quarter: Quarter, today: date) -> None:
        self.choices, self.store, self.quarter, self.today = choices, store, quarter, today
        self.ledger = store.versions(str(quarter))
        self.pinned: dict[str, AssetVersion] = {}
        self.seconds: dict[str, float] = {}
        self.rebuilt: set[str] = set()
        self._frames: dict[tuple[str, str], pl.DataFrame] = {}
        self._drafts: dict[Hashable, dict[str, pl.DataFrame]] = {}
        self._hashes: dict[int, str] = {}
        self._sound: set[tuple[str, int]] = set()
        self._memo: dict[Hashable, Any] = {}

    def adopt_run(self, run_id: str) -> None:
        """Pin what other processes have made for the same Dagster run."""
        self.pinned = {
            version.asset: version for version in self.ledger if version.dagster_run_id == run_id
        } | self.pinned

    def latest(self, asset: str) -> AssetVersion | None:
        return next((version for version in reversed(self.ledger) if version.asset == asset), None)

    def current(self, asset: str) -> AssetVersion | None:
        return self.pinned.get(asset) or self.latest(asset)

    def frame(self, version: AssetVersion) -> pl.DataFrame:
        key = (version.asset, version.content_hash)
        if key not in self._frames:
            self._frames[key] = self.store.read(version)
            self._sound.add((version.asset, version.delta_version))
        return self._frames[key]

    def is_sound(self, version: AssetVersion) -> bool:
        """Whether the stored files still hold this content."""
        if (version.asset, version.delta_version) not in self._sound:
            try:
                self._frames.setdefault((version.asset, version.content_hash), self.store.read(version))
            except DamageError:
                return False
            self._sound.add((version.asset, version.delta_version))
        return True

    def tables(self, versions: Mapping[str, AssetVersion]) -> Tables:
        return Tables(
            {name: version.content_hash for name, version in versions.items()},
            lambda name: self.frame(versions[name]),
            self._memo,
        )

    def inputs(self, step: Step) -> dict[str, AssetVersion]:
        """A step's inputs, which must exist and agree with each other."""
        found = {name: version for name in step.inputs if (version := self.current(name))}
        if lacking := [name for name in step.inputs if name not in found]:
            raise StoreError(
                f"{step.assets[0]} needs {', '.join(lacking)} for {self.quarter}. Materialise upstream first, or "
                "run the whole graph."
            )
        for name, version in found.items():
            if changed := [
                other
                for other, made_from in version.input_hashes.items()
                if other in found and found[other].content_hash != made_from
            ]:
                raise StoreError(
                    f"{step.assets[0]} cannot be built: {name} is stale, as {changed[0]} has changed. Materialise "
                    f"{name} first."
                )
        return found

    def draft(self, step: Step) -> dict[str, pl.DataFrame]:
        """Build a step in memory, once."""
        inputs = self.inputs(step)
        key = (step.name, *(version.content_hash for version in inputs.values()))
        if key not in self._drafts:
            started = time.perf_counter()
            self.keep_draft(
                step, step.run(step.context(self.tables(inputs), self.choices, self.quarter, self.today, self.store))
            )
            self.seconds[step.name] = time.perf_counter() - started
        return self._drafts[key]

    def keep_draft(self, step: Step, frames: dict[str, pl.DataFrame]) -> None:
        self._drafts[(step.name, *(version.content_hash for version in self.inputs(step).values()))] = frames
        self._hashes |= {id(frame): content_hash(frame) for frame in frames.values()}

    def reusable(self, step: Step) -> dict[str, AssetVersion] | None:
        """The step's latest sound outputs that were made from these inputs, settings and code, if there are any."""
        hashes = {name: version.content_hash for name, version in self.inputs(step).items()}
        made_from = (hashes, step.settings_hash(self.choices), code_hash())
        found = {
            v.asset: v
            for v in self.ledger
            if v.asset in step.assets and (v.input_hashes, v.settings_hash, v.code_hash) == made_from
        }
        if len(found) < len(step.assets):
            return None
        if step.reads_outside and any(
            self._hashes[id(frame)] != found[name].content_hash for name, frame in self.draft(step).items()
        ):
            return None
        return found if all(map(self.is_sound, found.values())) else None

    def materialise(
        self, step: Step, run_id: str | None = None, *, fresh: bool = False, track: Track | None = None
    ) -> Outcome:
        """Reuse a step's outputs or make them. They enter the ledger together or not at all."""
        started, drafted = time.perf_counter(), self.seconds.get(step.name, 0.0)
        inputs = self.inputs(step)
        versions = None if fresh else self.reusable(step)
        outcome = Outcome(versions or self._write(step, inputs, run_id, fresh), reused=versions is not None)
        if not outcome.reused:
            self.rebuilt |= set(step.assets)
            if track and (mlflow_run := track(step, self.draft(step), inputs | outcome.versions)):
                outcome = Outcome(
                    {name: replace(version, mlflow_run_id=mlflow_run) for name, version in outcome.versions.items()},
                    reused=False,
                )
        if any(version != self.latest(name) for name, version in outcome.versions.items()):
            self.store.log(list(outcome.versions.values()))
            self.ledger += outcome.versions.values()
        self.pinned |= outcome.versions
        self.seconds[step.name] = drafted + time.perf_counter() - started
        return outcome

    def _write(
        self, step: Step, inputs: dict[str, AssetVersion], run_id: str | None, fresh: bool
    ) -> dict[str, AssetVersion]:
        frames = self.draft(step)
        for table in step.outputs:
            try:
                table.validate(frames[table.name])
            except DataError as error:
                raise CheckError(table.name, str(error)) from None
        versions, references = {}, {name: version.reference for name, version in inputs.items()}
        for name, frame in frames.items():
            content = self._hashes[id(frame)]
            self._frames[name, content] = frame
            same = next((v for v in reversed(self.ledger) if (v.asset, v.content_hash) == (name, content)), None)
            number = same.delta_version if same and not fresh and self.is_sound(same) else self.store.write(name, frame)
            self._sound.add((name, number))
            made_from = (references, step.settings_hash(self.choices), code_hash())
            versions[name] = AssetVersion(
                name, str(self.quarter), number, content, frame.height, *made_from, run_id, None, now()
            )
        return versions

    def stale(self) -> dict[str, str]:
        """Each asset that does not belong with the rest as they stand, and why."""
        reasons: dict[str, str] = {}
        for name, step in STEP_OF.items():
            if (version := self.current(name)) is None:
                reasons[name] = "it has not been materialised"
            elif version.settings_hash != step.settings_hash(self.choices):
                reasons[name] = "its settings have changed"
            elif version.code_hash != code_hash():
                reasons[name] = "the code has changed"
            elif changed := [
                other
                for other, then in version.input_hashes.items()
                if (now_ := self.current(other)) and now_.content_hash != then
            ]:
                reasons[name] = f"{changed[0]} has changed"
            elif upstream := [other for other in version.inputs if other in reasons]:
                reasons[name] = f"{upstream[0]} is stale"
            elif not self.is_sound(version):
                reasons[name] = "a file of it is missing or damaged"
        return reasons
