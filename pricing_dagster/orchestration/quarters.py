"""The quarters that the UI offers: those that the book covers."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime

import dagster as dg

from pricing_dagster.core.errors import PricingError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.draft import Draft
from pricing_dagster.engine.fingerprint import source_files
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.ingest.steps import read_sources
from pricing_dagster.store.store import Store

MOST_QUARTERS = 80
_MOST_BYTES_TO_READ = 50_000_000  # every process that loads the definitions would read them


class Quarters(dg.StaticPartitionsDefinition):
    """Lists some quarters and accepts any, so that a process which loaded before a quarter ended can still run it.

    They are static because a time-window key cannot spell a quarter, and dynamic keys would have to be added first.
    """

    def __init__(self, listed: Iterable[Quarter]) -> None:
        super().__init__([str(quarter) for quarter in sorted(set(listed))])

    def has_partition_key(self, partition_key: str) -> bool:
        return is_quarter(partition_key)

    def filter_valid_partition_keys(self, partition_keys: set[str]) -> set[str]:
        return set(filter(is_quarter, partition_keys))


def is_quarter(key: str) -> bool:
    return bool(re.fullmatch(r"\d{4}Q[1-4]", key))


def covered_quarters(choices: Choices, store: Store, today: date) -> list[Quarter]:
    """From the book's first cover to the day that its extract runs to, and any that have been run."""
    run = [Quarter.parse(name) for name in store.quarters()]
    last_completed = Quarter.last_completed(today)
    first, last = last_completed.shifted(-MOST_QUARTERS), last_completed
    with suppress(PricingError):  # a run will say what is wrong
        first, last = _stored_span(choices, store, run, today) or _span_in_files(choices, store, today) or (first, last)
    if choices.settings.valuation_date:
        last = Quarter.of(choices.settings.valuation_date)
    recent = (last.shifted(-back) for back in range(MOST_QUARTERS))
    return [*run, last, *(quarter for quarter in recent if quarter >= first)]


def _stored_span(choices: Choices, store: Store, run: list[Quarter], today: date) -> tuple[Quarter, Quarter] | None:
    latest = {version.asset: version for version in store.versions(str(max(run)))} if run else {}
    if "periods" not in latest:
        return None
    extract = store.read(latest["extract"])
    last = Quarter.of(extract["extract_date"][0])
    is_dated = extract["time"][0] != "none"
    first = Quarter.of(store.read(latest["periods"])["start_date"][0]) if is_dated else last
    if _may_be_newer(choices, max(run), datetime.fromisoformat(latest["extract"].written_at)):
        last = max(last, Quarter.last_completed(today))
    return first, last


def _may_be_newer(choices: Choices, quarter: Quarter, read_at: datetime) -> bool:
    """Whether the sources may now run further than they did, which only reading them could tell."""
    sources = (choices.settings.policies.source, choices.settings.claims.source or "")
    if any(not isinstance(source, str) or "{quarter}" in source for source in sources):
        return True
    files = (path for paths in source_files(choices, quarter) for path in paths)
    return any(int(path.stat().st_mtime) > read_at.timestamp() for path in files)


def _span_in_files(choices: Choices, store: Store, today: date) -> tuple[Quarter, Quarter] | None:
    """Before anything is stored. A database is not queried, nor a large book read, just to list its quarters."""
    draft = Draft(choices, store, None, today)
    sources = (choices.settings.policies.source, choices.settings.claims.source or "")
    size = sum(path.stat().st_size for paths in source_files(choices, draft.quarter) for path in paths)
    if size > _MOST_BYTES_TO_READ or not all(isinstance(source, str) for source in sources):
        return None
    read = draft.build(read_sources)
    last = Quarter.of(read["extract"]["extract_date"][0])
    first_day = read["raw_policies"]["start_date"].min()
    return Quarter.of(first_day) if isinstance(first_day, date) else last, last
