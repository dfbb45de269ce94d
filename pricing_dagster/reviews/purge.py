"""Removing old quarters' policies and claims for good. Their reviews' models, figures and records stay."""

from dataclasses import dataclass

from pricing_dagster.core.periods import Quarter
from pricing_dagster.store import delta
from pricing_dagster.store.approvals import reviews
from pricing_dagster.store.chain import Entry, append, read_chain
from pricing_dagster.store.erasing import erase, last_settled_version
from pricing_dagster.store.purges import ROW_LEVEL, is_purged, purged_versions
from pricing_dagster.store.records import PurgeRecord
from pricing_dagster.store.store import Store


@dataclass(frozen=True)
class Purge:
    """The Delta `versions` to erase, by table. `rows` and `reviews` leave out what an earlier purge recorded."""

    before: str
    versions: dict[str, list[int]]
    rows: dict[str, int]
    reviews: list[str]


def plan_purge(store: Store, before: Quarter) -> Purge:
    """Every version of a row-level table from an earlier quarter, and any that a killed run left unrecorded."""
    chain = read_chain(store)
    first_kept = str(before)
    erased = purged_versions(chain)
    ledger = [version for quarter in store.quarters() for version in store.versions(quarter)]
    versions: dict[str, list[int]] = {}
    rows: dict[str, int] = {}
    for name in ROW_LEVEL:
        own = [version for version in ledger if version.asset == name]
        kept = {version.delta_version for version in own if version.quarter >= first_kept}
        old_rows = {version.delta_version: version.rows for version in own if version.quarter < first_kept}
        if not old_rows:
            continue
        last = max(*old_rows, last_settled_version(store.uri(name)))
        to_erase = [number for number in range(1, last + 1) if number not in kept]
        if to_erase:
            versions[name] = to_erase
        newly = [number for number in to_erase if (name, number) not in erased]
        if newly:
            rows[name] = sum(old_rows.get(number, 0) for number in newly)
    earlier = (entry for entry in reviews(chain) if entry.quarter < first_kept)
    return Purge(first_kept, versions, rows, [entry.review_id for entry in earlier if not is_purged(entry, chain)])


def purge(store: Store, plan: Purge, by: str, why: str) -> Entry | None:
    """The record comes first, so that what is missing is never taken for tampering. None if nothing new went."""

    def body(chain: list[Entry]) -> PurgeRecord:
        return {"by": by.strip(), "why": why, "reviews": plan.reviews, "versions": plan.versions}

    entry = append(store, "purge", "", plan.before, body)[0] if plan.rows else None
    for name, versions in plan.versions.items():
        with delta.reporting(f"erase old versions of {name}"):
            erase(store.uri(name), versions)
    return entry
