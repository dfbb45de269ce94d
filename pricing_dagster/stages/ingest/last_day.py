"""The day that an extract runs to, where review.yaml does not say."""

from datetime import date, timedelta

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError
from pricing_dagster.core.periods import DAY, Quarter, month_start
from pricing_dagster.stages.ingest.settings import Policies

# Starts after the last claim are early renewals if they go on for over a week, at under a tenth of the usual rate.
_LEAST_GAP = 7  # days
_TRICKLE = 10
_LEAST_EXPECTED = 50  # starts


def last_day(raw_policies: Columns, raw_claims: pl.DataFrame, policies: Policies, today: date) -> tuple[date, str]:
    """The day, and where it is from. Never an end date: terms in force run past the day the extract was taken."""
    if policies.time == "none":
        return Quarter.last_completed(today).end, "the last completed quarter, as the data has no dates"
    starts = raw_policies["start_date"]
    start = _latest(starts, today)
    claim = _latest(raw_claims["date"], today)
    if start is None:
        raise DataError(
            f"No policy starts on or before today. Check policies.{'year' if policies.year else 'start_date'} in "
            "review.yaml."
        )
    if policies.year:
        return min(date(start.year, 12, 31), today), "the data's last year"
    latest = claim if claim and (claim > start or _booked_ahead(starts, claim, start)) else start
    # A month-end snapshot or posting belongs to the extract even if nothing else happened that day.
    booked = _latest(raw_claims["booked"], min(month_start(latest, 1) - DAY, today))
    if booked and booked > latest:
        return booked, "the latest claim movement"
    return latest, "the latest claim or start date"


def _latest(days: pl.Series, until: date) -> date | None:
    latest = days.filter(days <= until).max()
    return latest if isinstance(latest, date) else None


def _booked_ahead(starts: pl.Series, last_claim: date, last_start: date) -> bool:
    """Whether the starts after the last claim are a trickle of early renewals, and not the book going on."""
    gap = (last_start - last_claim).days
    usual = starts.is_between(last_claim - timedelta(days=365), last_claim).sum() * gap / 365
    if gap <= _LEAST_GAP or usual < _LEAST_EXPECTED:
        return False
    return starts.is_between(last_claim + DAY, last_start).sum() < usual / _TRICKLE
