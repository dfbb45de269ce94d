"""A sealed review, read from the store alone."""

from datetime import date
from functools import cached_property

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import StoreError, suggestion
from pricing_dagster.stages.audit.bridge import BRIDGE, bridge
from pricing_dagster.stages.audit.formats import ADDED, METHODS, stand_in_for, transforms_of, widened
from pricing_dagster.stages.audit.standpoint import Standpoint
from pricing_dagster.stages.rates.scorer import Scorer
from pricing_dagster.store.approvals import find_review
from pricing_dagster.store.chain import Entry, read_chain
from pricing_dagster.store.purges import purged_versions
from pricing_dagster.store.records import Results
from pricing_dagster.store.store import AssetVersion, DamageError, Store


class Sealed:
    """A review's audit record, and its tables at the versions that the record names."""

    def __init__(self, store: Store, entry: Entry) -> None:
        self.store = store
        self.entry = entry
        self.review_id = entry.review_id
        self.quarter = entry.quarter
        self.record = entry.as_review
        self.assets = {name: AssetVersion(**version) for name, version in self.record["assets"].items()}
        self._opened: dict[str, Columns] = {}

    @property
    def results(self) -> Results:
        return self.record["results"].copy()

    @property
    def valuation_date(self) -> date:
        return date.fromisoformat(self.results["valuation_date"])

    @property
    def superseded_version(self) -> str | None:
        """The version that sealed it, if that version's methods have since been corrected."""
        return None if self.record.get("methods", 1) == METHODS else self.record["libraries"]["pricing_dagster"]

    @property
    def customers_basis(self) -> str:
        """What customers' changes are measured from."""
        has_premium = self.record["settings"]["policies"]["premium"] is not None
        return "the premium charged" if has_premium and not self.superseded_version else "today's tariff"

    @property
    def transforms(self) -> str | None:
        return transforms_of(self.record)

    @property
    def purged(self) -> dict[str, Entry]:
        """The tables that were erased, each with the record of that."""
        erased = purged_versions(read_chain(self.store))
        own = [(name, version.delta_version) for name, version in self.assets.items()]
        return {name: erased[name, number] for name, number in own if (name, number) in erased}

    @property
    def kept_assets(self) -> list[str]:
        purged = self.purged
        return [name for name in self.assets if name not in purged]

    def table(self, name: str) -> pl.DataFrame:
        """Any asset, at this review's version and checked against its hash, or the `bridge` from the last review."""
        if name == BRIDGE.name:
            return self._bridge
        if name == "audit_record":
            return pl.DataFrame([vars(self.entry)])
        if name in ADDED and name not in self.assets:
            return stand_in_for(name, self.table)
        return widened(name, self.columns(name).frame())

    def bridge_from(self, earlier: Sealed) -> pl.DataFrame:
        """The steps from any other review's indicated change to this one's."""
        return bridge(*(Standpoint(review.table, review.record["settings"]) for review in (earlier, self)))

    @cached_property
    def _bridge(self) -> pl.DataFrame:
        previous = self.record["previous_review"]
        if previous is None:
            return BRIDGE.from_rows([])
        return self.bridge_from(Sealed(self.store, find_review(read_chain(self.store), previous)))

    def columns(self, name: str) -> Columns:
        """The same, to read only some of a large table."""
        if name not in self.assets:
            raise StoreError(f"Review {self.review_id} has no table {name!r}. {suggestion(name, self.assets)}")
        if name not in self._opened:
            try:
                self._opened[name] = self.store.read(self.assets[name])
            except DamageError:
                purge = self.purged.get(name)
                if purge is None:
                    raise
                raise StoreError(
                    f"Review {self.review_id} no longer has {name}: its policies and claims were purged on "
                    f"{purge.recorded_at[:10]}. Use a later review."
                ) from None
        return self._opened[name]

    @cached_property
    def scorer(self) -> Scorer:
        """This runs the transforms kept in the record, so a store is trusted like code."""
        return Scorer.from_tables(self.table, self.record["settings"]["policies"], self.transforms)
