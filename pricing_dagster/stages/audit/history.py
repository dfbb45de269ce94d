"""What a step may learn from the reviews that were sealed before."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from pricing_dagster.core.periods import Quarter
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.store.approvals import approved_review, reviews
from pricing_dagster.store.chain import read_chain
from pricing_dagster.store.purges import is_purged
from pricing_dagster.store.store import Store


@dataclass(frozen=True)
class History:
    store: Store

    def approved(self) -> Sealed | None:
        entry = approved_review(read_chain(self.store))
        return Sealed(self.store, entry) if entry else None

    def extracts_before(self, quarter: Quarter, amount: list[str], most: int) -> list[Callable[[str], pl.DataFrame]]:
        """The tables of each earlier quarter's last review that read claims' `amount` alike, latest first."""
        chain = read_chain(self.store)
        by_quarter = {
            entry.quarter: entry
            for entry in reviews(chain)
            if entry.quarter < str(quarter) and entry.as_review["settings"]["claims"]["amount"] == amount
        }
        recent = list(by_quarter.values())[::-1][:most]
        return [Sealed(self.store, entry).table for entry in recent if not is_purged(entry, chain)]
