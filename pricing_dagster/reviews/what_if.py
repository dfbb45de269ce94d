"""A review of other settings, which is never sealed."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import PricingError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.plan import Plan
from pricing_dagster.engine.what_if import Trial, Workings
from pricing_dagster.project.folder import Choices, choices_of
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.governance.performance import performance_of_folds
from pricing_dagster.stages.rates.scorer import Scorer
from pricing_dagster.stages.step import Shortcuts
from pricing_dagster.stages.tables import MODELS, PRICED, Tables
from pricing_dagster.store.store import AssetVersion, Store

# These need only the released models.
_DECISION = ("indication", "sensitivity", "rating_tables", "proposed_tables", "rate_action", "rate_limits", "impact")
_ON_THE_HOLDOUT = ("lift", "coverage", "gates", "fairness", "table_fit", "exhibits")


def workings_of(choices: Choices, store: Store, quarter: Quarter, today: date) -> Workings:
    opened: dict[str, Columns] = {}

    def read(version: AssetVersion) -> Columns:
        if version.key not in opened:
            opened[version.key] = store.read(version)
        return opened[version.key]

    return Workings(store, quarter, today, Plan(choices, store, quarter).ledger, read)


class WhatIf:
    """Its tables and prices are those that a run of the same settings would seal, unless it holds a review's trees."""

    def __init__(
        self, workings: Workings, choices: Choices, changes: Mapping[str, Any], trees_of: Sealed | None
    ) -> None:
        self._choices = choices_of(choices.folder, choices.settings.changed(changes, "what_if"))
        held = _tables_of(trees_of, workings, self._choices) if trees_of else None
        self._released = Trial(workings, self._choices, Shortcuts(release_only=True, trees_of=held))
        self._whole = Trial(workings, self._choices, Shortcuts(trees_of=held))
        self.table("indication")  # the rest is worked out when it is asked for

    @property
    def redone(self) -> list[str]:
        """The steps that it has had to do so far."""
        return [*self._released.built, *self._whole.built]

    def table(self, name: str) -> pl.DataFrame:
        """Any asset that does not judge the holdout. `performance` has only the folds before it."""
        if name in _ON_THE_HOLDOUT:
            raise PricingError(
                f"A what-if has no {name}, since every look at the holdout makes it a weaker test. Read `performance`, "
                "which is of the earlier folds, or seal a review."
            )
        if name == "performance":
            tables = self._whole.tables(PRICED)
            return performance_of_folds(tables.folds("tuning") | tables.folds("calibration"))
        if name == "policy_predictions":
            return self._whole.table(name).filter(basis="release")
        return (self._released if name in _DECISION else self._whole).table(name)

    @cached_property
    def _scorer(self) -> Scorer:
        policies = self._choices.settings.policies.model_dump()
        return replace(Scorer.from_tables(self._whole.table, policies, self._choices.transforms), verdict="untested")

    def score(self, quotes: pl.DataFrame, *, by_peril: bool = False) -> pl.DataFrame:
        return self._scorer.score(pl.DataFrame(quotes), by_peril=by_peril)

    def explain(self, quotes: pl.DataFrame) -> pl.DataFrame:
        return self._scorer.explain(pl.DataFrame(quotes))


def _tables_of(review: Sealed, workings: Workings, choices: Choices) -> Tables:
    if review.record["features"] != choices.settings.features.names:
        raise PricingError(
            f"The trees of review {review.review_id} were fitted to other features, so they cannot be held. Leave out "
            "hold_trees."
        )
    hashes = {name: review.assets[name].content_hash for name in (*MODELS, "frequency_tuning", "severity_tuning")}
    return Tables(hashes, lambda name: workings.read(review.assets[name]), workings.memo)
