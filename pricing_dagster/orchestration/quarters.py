"""The quarters that the UI offers: those that the book covers."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import dagster as dg

from pricing_dagster.core.columns import Tabular
from pricing_dagster.core.errors import PricingError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.draft import Draft
from pricing_dagster.engine.fingerprint import files_changed_since, source_files
from pricing_dagster.engine.plan import newest_quarter
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.ingest.steps import read_sources
from pricing_dagster.store.store import Store

MOST_QUARTERS = 80
_DECEMBER = 12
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


@dataclass(frozen=True)
class _Span:
    """A book that gives only each row's year can be reviewed only at a year's end."""

    first: Quarter
    last: Quarter
    is_yearly: bool = False

    @classmethod
    def of(cls, extract: Tabular, first_day: object) -> _Span:
        last = Quarter.of(extract["extract_date"][0])
        time = extract["time"][0]
        first = Quarter.of(first_day) if isinstance(first_day, date) and time != "none" else last
        return cls(first, last, is_yearly=time == "year")

    @property
    def quarters(self) -> list[Quarter]:
        earlier = (self.last.shifted(-back) for back in range(1, MOST_QUARTERS))
        covered = (quarter for quarter in earlier if quarter >= self.first)
        return [self.last, *(each for each in covered if each.end.month == _DECEMBER or not self.is_yearly)]


def covered_quarters(choices: Choices, store: Store, today: date) -> list[Quarter]:
    """From the book's first cover to the day that its extract runs to, and any that have been reviewed."""
    last = Quarter.last_completed(today)
    span = _Span(last.shifted(-MOST_QUARTERS), last)
    reviewed = []
    with suppress(PricingError):  # a run will say what is wrong
        newest = newest_quarter(store)
        if newest:
            reviewed = [quarter for quarter in map(Quarter.parse, store.quarters()) if quarter <= newest]
            span = _stored_span(choices, store, newest, today)
        else:
            span = _span_in_files(choices, store, today) or span
    if choices.settings.valuation_date:
        span = replace(span, last=Quarter.of(choices.settings.valuation_date))
    return reviewed + span.quarters


def _stored_span(choices: Choices, store: Store, newest: Quarter, today: date) -> _Span:
    latest = {version.asset: version for version in store.versions(str(newest))}
    span = _Span.of(store.read(latest["extract"]), store.read(latest["periods"])["start_date"][0])
    if _may_be_newer(choices, newest, latest["extract"].written_at):
        return replace(span, last=max(span.last, Quarter.last_completed(today)))
    return span


def _may_be_newer(choices: Choices, quarter: Quarter, read_at: str) -> bool:
    """Whether the sources may now run further than they did, which only reading them could tell."""
    sources = (choices.settings.policies.source, choices.settings.claims.source or "")
    if any(not isinstance(source, str) or "{quarter}" in source for source in sources):
        return True
    return files_changed_since(choices, quarter, read_at)


def _span_in_files(choices: Choices, store: Store, today: date) -> _Span | None:
    """Before anything is stored. A database is not queried, nor a large book read, just to list its quarters."""
    draft = Draft(choices, store, None, today)
    sources = (choices.settings.policies.source, choices.settings.claims.source or "")
    size = sum(path.stat().st_size for paths in source_files(choices, draft.quarter) for path in paths)
    if size > _MOST_BYTES_TO_READ or not all(isinstance(source, str) for source in sources):
        return None
    read = draft.build(read_sources)
    return _Span.of(read["extract"], read["raw_policies"]["start_date"].min())
