"""Valuation quarters and month arithmetic."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

from pricing_dagster.errors import SettingsError

DAY = timedelta(days=1)
YEAR_DAYS = 365.25


def month_start(day: date, months_on: int = 0) -> date:
    """The first day of the month that is `months_on` after `day`'s."""
    year, month = divmod(day.year * 12 + day.month - 1 + months_on, 12)
    return date(year, month + 1, 1)


def months_between(earlier: date, later: date) -> int:
    return (later.year - earlier.year) * 12 + later.month - earlier.month


@dataclass(frozen=True, order=True)
class Quarter:
    """A calendar quarter, written as 2026Q4."""

    start: date

    @classmethod
    def of(cls, day: date) -> "Quarter":
        return cls(month_start(day, -((day.month - 1) % 3)))

    @classmethod
    def parse(cls, text: str) -> "Quarter":
        if not (found := re.fullmatch(r"((?:19|2\d)\d\d)-?Q([1-4])", text.strip().upper())):
            raise SettingsError(f"{text!r} is not a quarter. Write it as 2026Q4.")
        return cls(date(int(found[1]), 3 * int(found[2]) - 2, 1))

    @classmethod
    def last_completed(cls, today: date) -> "Quarter":
        return cls.of(today).shifted(-1)

    @property
    def end(self) -> date:
        return month_start(self.start, 3) - DAY

    def shifted(self, quarters: int) -> "Quarter":
        return Quarter(month_start(self.start, 3 * quarters))

    def fill_in(self, source: str) -> str:
        """A path or query from review.yaml, with this quarter in place of `{quarter}`."""
        return source.replace("{quarter}", str(self))

    def __str__(self) -> str:
        return f"{self.start.year}Q{(self.start.month + 2) // 3}"
