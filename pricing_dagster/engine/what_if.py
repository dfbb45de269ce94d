"""The tables that other settings would give, built in memory by the review's own steps. Nothing is written."""

from collections.abc import Callable, Hashable, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from threading import RLock
from typing import Any

import polars as pl
from cachetools import LRUCache

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import PricingError, suggestion
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.fingerprint import code_hash, settings_hash, source_files
from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.engine.plan import Recipe, made_by
from pricing_dagster.engine.running import context_of, looks_outside, run_step
from pricing_dagster.project.folder import Choices, choices_of
from pricing_dagster.project.inputs import files_quoted_by
from pricing_dagster.stages.step import Shortcuts, Step
from pricing_dagster.stages.tables import Tables
from pricing_dagster.store.hashing import content_hash, json_hash
from pricing_dagster.store.store import AssetVersion, Store

_STEPS_KEPT = 200
_OBJECTS_KEPT = 200


class _Recent(LRUCache[Hashable, Any]):
    """Fits run in threads, and a look-up changes the order of eviction."""

    def __init__(self, most: int) -> None:
        super().__init__(most)
        self._lock = RLock()

    def __getitem__(self, key: Hashable) -> Any:
        with self._lock:
            return super().__getitem__(key)

    def __setitem__(self, key: Hashable, value: Any) -> None:
        with self._lock:
            super().__setitem__(key, value)


@dataclass(frozen=True)
class _Held:
    content_hash: str
    read: Callable[[], Columns]


@dataclass(frozen=True)
class Workings:
    """What a quarter's what-ifs share: the `stored` tables, and all that the latest of them worked out.

    A step that reads outside the graph is built once for each state of the project's files, unless it is `just_read`.
    """

    store: Store
    quarter: Quarter
    today: date
    stored: list[AssetVersion]
    read: Callable[[AssetVersion], Columns]
    just_read: list[AssetVersion] = field(default_factory=list)
    memo: MutableMapping[Hashable, Any] = field(default_factory=partial(_Recent, _OBJECTS_KEPT))
    built: MutableMapping[Hashable, Any] = field(default_factory=partial(_Recent, _STEPS_KEPT))

    def what_if(self, choices: Choices, changes: Mapping[str, Any]) -> Callable[[str], pl.DataFrame]:
        """For a scenario, which needs only the released models."""
        changed = choices_of(choices.folder, choices.settings.changed(changes, "A scenario"))
        return Trial(self, changed, Shortcuts(release_only=True)).table


class Trial:
    """One set of choices. A table is built when it is asked for, and only if nothing has its recipe already."""

    def __init__(self, workings: Workings, choices: Choices, shortcuts: Shortcuts) -> None:
        self.workings = workings
        self.choices = choices
        self.shortcuts = shortcuts
        self.built: list[str] = []
        self._held: dict[str, _Held] = {}
        files = [path for paths in source_files(choices, workings.quarter) for path in paths]
        files += files_quoted_by(choices.transforms or "", choices.folder)
        self._files = {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}

    def table(self, name: str) -> pl.DataFrame:
        if name not in STEP_OF:
            raise PricingError(f"There is no table {name!r}. {suggestion(name, STEP_OF)}")
        return self._hold(name).read().frame()

    def tables(self, names: tuple[str, ...]) -> Tables:
        held = {name: self._hold(name) for name in names}
        hashes = {name: table.content_hash for name, table in held.items()}
        return Tables(hashes, lambda name: held[name].read(), self.workings.memo)

    def _hold(self, name: str) -> _Held:
        if name not in self._held:
            self._held |= self._make(STEP_OF[name])
        return self._held[name]

    def _make(self, step: Step) -> dict[str, _Held]:
        workings = self.workings
        inputs = {name: self._hold(name).content_hash for name in step.inputs}
        recipe = Recipe(inputs, settings_hash(step, self.choices), code_hash(step.stage))
        is_outside = looks_outside(step, self.choices)
        stored = made_by(recipe, step, workings.just_read if is_outside else workings.stored)
        if stored:
            return {name: _Held(each.content_hash, partial(workings.read, each)) for name, each in stored.items()}
        files = tuple(self._files.items()) if is_outside else None
        shortcuts = self.shortcuts.key if step.takes_shortcuts else None
        key = step.name, json_hash([inputs, recipe.settings]), files, shortcuts
        made: dict[str, _Held] | None = workings.built.get(key)
        if made is None:
            made = workings.built[key] = self._build(step)
        return made

    def _build(self, step: Step) -> dict[str, _Held]:
        workings = self.workings
        tables = self.tables(step.inputs)
        what_if = partial(workings.what_if, self.choices)
        context = context_of(step, tables, self.choices, workings.quarter, workings.today, workings.store, what_if)
        frames = run_step(step, replace(context, shortcuts=self.shortcuts))
        self.built.append(step.name)
        return {name: _Held(content_hash(frame), partial(Columns.of, frame)) for name, frame in frames.items()}
