"""A sealed review, read from the store alone."""

from datetime import date
from functools import cached_property
from typing import Any

import polars as pl

from pricing_dagster.audit.chain import Entry
from pricing_dagster.audit.formats import ADDED, METHODS, supplied, widened
from pricing_dagster.columns import Columns
from pricing_dagster.errors import StoreError, suggestion
from pricing_dagster.scoring.scorer import Scorer
from pricing_dagster.storage.store import AssetVersion, Store


class Sealed:
    def __init__(self, store: Store, entry: Entry) -> None:
        self.store, self.entry = store, entry
        self.review_id, self.quarter = entry.review_id, entry.quarter
        self.record: dict[str, Any] = entry.body
        self.assets = {name: AssetVersion(**version) for name, version in self.record["assets"].items()}
        self._opened: dict[str, Columns] = {}

    @property
    def results(self) -> dict[str, Any]:
        return dict(self.record["results"])

    @property
    def valuation_date(self) -> date:
        return date.fromisoformat(self.results["valuation_date"])

    @property
    def superseded_version(self) -> str | None:
        """The version that sealed it, if that version's methods have since been corrected."""
        return None if self.record.get("methods", 1) == METHODS else str(self.record["libraries"]["pricing_dagster"])

    @property
    def customers_basis(self) -> str:
        """What customers' changes are measured from."""
        has_premium = self.record["settings"]["policies"]["premium"] is not None
        return "the premium charged" if has_premium and not self.superseded_version else "today's tariff"

    def table(self, name: str) -> pl.DataFrame:
        """Any asset, at this review's version and checked against its hash."""
        if name == "audit_record":
            return pl.DataFrame([vars(self.entry)])
        if name in ADDED and name not in self.assets:
            return supplied(name, self.table)
        return widened(name, self.columns(name).frame())

    def columns(self, name: str) -> Columns:
        """The same, to read only some of a large table."""
        if name not in self.assets:
            raise StoreError(f"Review {self.review_id} has no table {name!r}. {suggestion(name, self.assets)}")
        if name not in self._opened:
            self._opened[name] = self.store.read(self.assets[name])
        return self._opened[name]

    @cached_property
    def scorer(self) -> Scorer:
        """This runs the transforms kept in the record, so a store is trusted like code."""
        return Scorer.from_tables(self.table, self.record["settings"]["policies"], self.record["transforms"])
