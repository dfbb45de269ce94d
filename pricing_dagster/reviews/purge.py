"""Removing old quarters' policies and claims for good. Their reviews' models, figures and records stay."""

from dataclasses import dataclass
from typing import Any

from pricing_dagster.core.periods import Quarter
from pricing_dagster.store import delta
from pricing_dagster.store.approvals import reviews
from pricing_dagster.store.chain import Entry, append, read_chain
from pricing_dagster.store.erasing import erase, last_settled_version
from pricing_dagster.store.purges import ROW_LEVEL, is_purged, purged_versions
from pricing_dagster.store.store import Store


@dataclass(frozen=True)
class Purge:
    """The Delta `versions` of each table that go, of which `rows` and `reviews` count only what no purge has named."""

    before: str
    versions: dict[str, list[int]]
    rows: dict[str, int]
    reviews: list[str]


def plan_purge(store: Store, before: Quarter) -> Purge:
    """With those of earlier quarters go any versions that no run recorded, as when one was killed."""
    chain = read_chain(store)
    gone = purged_versions(chain)
    ledger = [version for quarter in store.quarters() for version in store.versions(quarter)]
    kept = {(v.asset, v.delta_version) for v in ledger if v.quarter >= str(before)}
    old = {(v.asset, v.delta_version): v.rows for v in ledger if v.quarter < str(before) and v.asset in ROW_LEVEL}
    versions, rows = {}, {}
    for name in ROW_LEVEL:
        recorded = [number for asset, number in old if asset == name]
        last = max(*recorded, last_settled_version(store.uri(name))) if recorded else 0
        if numbers := [number for number in range(1, last + 1) if (name, number) not in kept]:
            versions[name] = numbers
        if new := [number for number in numbers if (name, number) not in gone]:
            rows[name] = sum(old.get((name, number), 0) for number in new)
    affected = [e.review_id for e in reviews(chain) if e.quarter < str(before) and not is_purged(e, chain)]
    return Purge(str(before), versions, rows, affected)


def purge(store: Store, plan: Purge, by: str, why: str) -> Entry | None:
    """The record comes first, so that what is missing is never taken for tampering. None if nothing new went."""

    def body(chain: list[Entry]) -> dict[str, Any]:
        return {"by": by.strip(), "why": why, "reviews": plan.reviews, "versions": plan.versions}

    entry = append(store, "purge", "", plan.before, body)[0] if plan.rows else None
    for name, versions in plan.versions.items():
        with delta.reporting(f"erase old versions of {name}"):
            erase(store.uri(name), versions)
    return entry
