"""Building steps in memory, with nothing written: for `check`, replay and monitoring."""

from collections.abc import Hashable, Mapping
from datetime import date
from functools import partial
from itertools import count
from typing import Any

from pricing_dagster.core.columns import Columns, Tabular
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.running import context_of, run_step
from pricing_dagster.engine.what_if import Workings
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.ingest.windows import valuation_date
from pricing_dagster.stages.step import Context, Step
from pricing_dagster.stages.tables import Tables
from pricing_dagster.store.store import Store


class Draft:
    def __init__(self, choices: Choices, store: Store, quarter: Quarter | None, today: date) -> None:
        settings = choices.settings
        self.choices, self.store, self.today = choices, store, today
        named = quarter or (Quarter.of(settings.valuation_date) if settings.valuation_date else None)
        self._is_named = named is not None or "{quarter}" in f"{settings.policies.source} {settings.claims.source}"
        self.quarter = named or Quarter.last_completed(today)
        self.frames: dict[str, Tabular] = {}
        self._editions: dict[str, str] = {}
        self._counter = count()
        self._memo: dict[Hashable, Any] = {}

    def put(self, frames: Mapping[str, Tabular]) -> None:
        self.frames |= frames
        self._editions |= dict.fromkeys(frames, str(next(self._counter)))

    @property
    def table(self) -> Tables:
        frames = dict(self.frames)
        return Tables(dict(self._editions), lambda name: Columns.of(frames[name]), self._memo)

    def context(self, step: Step) -> Context:
        workings = Workings(self.store, self.quarter, self.today, [], self.store.read)
        what_if = partial(workings.what_if, self.choices)
        return context_of(step, self.table, self.choices, self.quarter, self.today, self.store, what_if)

    def build(self, step: Step) -> dict[str, Tabular]:
        built = run_step(step, self.context(step))
        self.put(built)
        return built

    def settle_quarter(self) -> Quarter:
        """Once the sources are read: the quarter named, or else the one that they run to.

        An older extract is refused.
        """
        extract = self.table.row("extract")
        if not self._is_named:
            self.quarter = Quarter.of(extract["extract_date"])
        valuation_date(extract, self.quarter)
        return self.quarter
