"""Valuation quarters and month arithmetic."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.core.errors import SettingsError

DAY = timedelta(days=1)
YEAR_DAYS = 365.25
MONTH_DAYS = YEAR_DAYS / 12


def month_start(day: date, months_on: int = 0) -> date:
    """The first day of the month that is `months_on` after `day`'s."""
    year, month = divmod(day.year * 12 + day.month - 1 + months_on, 12)
    return date(year, month + 1, 1)


def months_between(earlier: date, later: date) -> int:
    return (later.year - earlier.year) * 12 + later.month - earlier.month


def in_years(day: date) -> float:
    return 1970 + (day - date(1970, 1, 1)).days / YEAR_DAYS


@dataclass(frozen=True)
class Months:
    """Calendar months, latest first. `edges` has the day after the last, then each month's first day, from 1970."""

    edges: Ints
    lag: Floats | float = 0.0

    @classmethod
    def ending(cls, last_day: date, count: int) -> Months:
        days = [last_day + DAY, *(month_start(last_day, -age) for age in range(count))]
        return cls(np.array(days, dtype="datetime64[D]").astype(int))

    @property
    def time(self) -> Floats:
        """The middle of each, in years, and any lag from there to its accidents."""
        return np.asarray(1970 + (self.edges[1:] + self.edges[:-1]) / 2 / YEAR_DAYS + self.lag)

    @property
    def of_year(self) -> Ints:
        """From 0 for January."""
        return np.asarray(self.edges[1:].astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12)

    def share_from(self, day: date) -> Floats:
        """The share of each month that is on or after a day."""
        days = self.edges[:-1] - np.datetime64(day, "D").astype(int)
        return np.asarray(np.clip(days / -np.diff(self.edges), 0, 1))


@dataclass(frozen=True, order=True)
class Quarter:
    """A calendar quarter, written as 2026Q4."""

    start: date

    @classmethod
    def of(cls, day: date) -> Quarter:
        return cls(month_start(day, -((day.month - 1) % 3)))

    @classmethod
    def parse(cls, text: str) -> Quarter:
        if not (found := re.fullmatch(r"((?:19|2\d)\d\d)-?Q([1-4])", text.strip().upper())):
            raise SettingsError(f"{text!r} is not a quarter. Write it as 2026Q4.")
        return cls(date(int(found[1]), 3 * int(found[2]) - 2, 1))

    @classmethod
    def last_completed(cls, today: date) -> Quarter:
        return cls.of(today).shifted(-1)

    @property
    def end(self) -> date:
        return month_start(self.start, 3) - DAY

    def shifted(self, quarters: int) -> Quarter:
        return Quarter(month_start(self.start, 3 * quarters))

    def fill_in(self, source: str) -> str:
        """A path or query from review.yaml, with this quarter in place of `{quarter}`."""
        return source.replace("{quarter}", str(self))

    def __str__(self) -> str:
        return f"{self.start.year}Q{(self.start.month + 2) // 3}"


def share_of_month(day: date) -> float:
    """How much of its month has passed by the end of a day."""
    return day.day / (month_start(day, 1) - DAY).day
